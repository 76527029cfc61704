"""The soundness study: its search, proofs and recording, and that its conclusions follow from them."""

import copy
import json

import pytest
import torch

pytest.importorskip("z3")  # a GPU host may have no solver, and no Jupyter

import nbformat

from tests.emulator import emulated
from topklab.charts import soundness as charts
from topklab.core.device import H100
from topklab.core.keys import DTYPES
from topklab.kernels.atomic.stepper import Cascade
from topklab.lab.assets import DATA, NOTEBOOKS
from topklab.lab.check.inputs import HARD_INPUTS
from topklab.lab.published import cascade
from topklab.lab.studies.soundness import cases, counter, edits, matrix, originals, planted, proofs, search
from topklab.lab.studies.soundness import recording as evidence
from topklab.lab.studies.soundness.findings import Findings
from topklab.lab.studies.soundness.reasoning import Reasoning
from topklab.lab.studies.soundness.search import Bounds
from topklab.lab.studies.soundness.verdict import conclude
from topklab.runtime.launcher import Launch
from topklab.runtime.nvrtc import CudaSource

RECORDING = DATA / "soundness-h100.json"


@pytest.fixture(scope="module")
def reasoning():
    return Reasoning(depth=1)


@pytest.fixture
def recorded():
    return evidence.Evidence.load(RECORDING)


def test_rankings_are_counted_by_the_ordered_bell_numbers():
    assert [len(search.rankings(size)) for size in range(1, 6)] == [2 * count for count in (1, 3, 13, 75, 541)]


def test_merging_states_loses_no_interleaving():
    def runs(machine, state):
        return sum(runs(machine, machine.step(state, thread)[0]) for thread in machine.runnable(state)) or 1

    bounds = Bounds(1, (2, 1), 2)
    machines = [Cascade(shares, 2, 2) for shares in bounds.inputs()]
    found = search.search(bounds)
    assert found.interleavings == sum(runs(machine, machine.start()) for machine in machines)
    assert found.inputs == 26 and found.counterexample is None


def test_the_quickest_search_reaches_the_filter_and_the_shift(reasoning):
    assert not reasoning.counterexamples
    for rules in (planted.FilterByLastKey, planted.ShiftedTooFar, planted.NonAtomicMax, planted.MissingBarrier):
        assert any(search.search(bounds, rules).counterexample for bounds in search.bounds_to(1) if not bounds.peek)


@pytest.mark.parametrize("name", planted.PLANTED)
def test_a_planted_fault_is_caught_with_a_schedule_that_replays(name):
    rules, bounds = planted.PLANTED[name]
    assert search.search(bounds).counterexample is None
    run = search.search(bounds, rules).counterexample
    last = [row for row in planted.timeline(run) if row["step"] == len(run.schedule) and "global" in row["slot"]]
    assert tuple(row["key"] for row in last) == run.got != run.expected


def test_a_non_atomic_max_is_wrong_only_in_a_race():
    assert search.search(Bounds(1, (3, 0), 2), planted.NonAtomicMax).counterexample is None


def test_a_deadlock_is_a_counterexample():
    class NeverOpens(Cascade):
        def barrier_is_open(self, block):
            return False

    class OnlyTheSentinel(Bounds):
        def inputs(self):
            yield ((0,),)

    assert search.search(OnlyTheSentinel(1, (1,), 1), NeverOpens).counterexample


def test_bounds_that_would_not_end_are_refused():
    with pytest.raises(ValueError, match="1 to 7 keys"):
        Bounds(2, (2, 2), 2)
    with pytest.raises(ValueError, match="depth must be from 1 to 3"):
        Reasoning(depth=4)


def test_z3_proves_our_keys_and_refutes_the_published_faults(reasoning):
    refuted = {(claim, dtype): x for claim, dtype, x in reasoning.proved if x is not None}
    assert {proof.dtype for proof in reasoning.proved if proof.claim.about_topklab} == set(DTYPES)
    assert set(refuted) == {(claim, dtype) for claim in proofs.CLAIMS[4:] for dtype in claim.dtypes}
    for dtype in cascade.DTYPES:
        x = refuted[proofs.SENTINEL, dtype]
        assert cascade.simulate(x, 1).tolist() != x.tolist() == cascade.simulate(x, 1, sentinel="lowest").tolist()
    assert sorted(refuted[proofs.ZEROS, torch.float32].signbit().tolist()) == [False, True]
    assert cases.KERNELS[cases.STREAMING](refuted[proofs.PADDING, torch.float32], 1)[1].item() >= 1


def test_a_wrong_key_formula_is_refuted_and_noticed(reasoning, monkeypatch):
    monkeypatch.setattr(proofs.Number, "key", proofs.Number.published_key)
    assert proofs.prove(proofs.CLAIMS[0], torch.float16).counterexample is not None
    with pytest.raises(RuntimeError, match="differ from the code for float16"):
        _ = Reasoning(depth=1).proved


@pytest.mark.parametrize("stride", [1, 7, 12, 16, 48])
def test_the_rule_for_the_counter_is_what_the_loop_does(stride):
    assert all(counter.walked(n, 6, stride) == counter.predicted(n, 6, stride) for n in range(1, 64))


def test_the_lab_refuses_from_the_first_length_that_wraps():
    stride = counter.published_stride(H100)
    cascade.check_length(right := counter.limits(32, stride)[0], stride // cascade.THREADS)
    with pytest.raises(ValueError, match="wraps"):
        cascade.check_length(right + 1, stride // cascade.THREADS)


def test_the_narrowed_kernel_meets_each_fate(tmp_path):
    bits, blocks, path = 13, 3, tmp_path / "narrowed.cu"
    path.write_text(edits.narrowed(bits))
    source = CudaSource.of(path, "cascade", **cascade.macros(torch.int32, "lowest"))
    x, stride, fates = -torch.arange(2**bits, dtype=torch.int32), blocks * cascade.THREADS, []
    for n in (limit + more for limit in counter.limits(bits, stride) for more in (0, 1)):
        slots = torch.zeros(2, dtype=torch.int32)
        with emulated():
            Launch(source, "P I P I", blocks, cascade.THREADS, slots.nbytes)(x.data_ptr(), n, slots.data_ptr(), 2)
        fates.append(counter.observed((slots ^ -(2**31)).tolist()))
    assert fates == ["right", "reads twice", "reads twice", "never ends"]


def test_the_recording_has_every_variant_and_hard_input(recorded):
    inputs = [hard.name for hard in HARD_INPUTS] + [matrix.LOGITS]
    kernels = [*matrix.subjects(torch.device("cpu")), *originals.SHAPES]  # The originals run only on a GPU.
    pairs = [(name, input) for name in kernels for input in inputs]
    assert [(cell["kernel"], cell["input"]) for cell in recorded.matrix] == pairs
    assert not recorded.broken_promises()


def test_the_verdict_follows_the_evidence(reasoning, recorded):
    text = repr(conclude(reasoning, Findings(recorded)))
    assert all(part in text for part in ("algorithm is sound; as published it is wrong", "kept their promises"))
    for row in recorded.aten:
        row.update(kernel="torch_radix_deterministic", differ=0)
    recorded.stress[0]["wrong"] = 1
    recorded.matrix[0].update(kernel="<b>*x*", status="failed", kinds=["bad_indices"])
    verdict = conclude(reasoning, Findings(recorded))
    assert all(part in repr(verdict) for part in ("is not sound", "was bit-exact", "Wrong: <b>*x* on normal"))
    assert "<b>" not in verdict._repr_markdown_() and "*x*" not in verdict._repr_markdown_()


def test_the_verdict_follows_the_search(reasoning, recorded):
    changed = copy.copy(reasoning)
    changed.hunts = {"harmless": search.search(Bounds(1, (1,), 1))}
    assert "undecided" in repr(conclude(changed, Findings(recorded)))
    changed.searches = [reasoning.hunts["missing barrier"]]
    assert "is not sound" in repr(conclude(changed, Findings(recorded))) and "not [2]" in repr(changed.search_answer())


def test_a_recording_survives_a_round_trip_and_a_stranger_is_refused(recorded, tmp_path):
    recorded.save(path := tmp_path / "mine.json")
    assert evidence.obtain(str(path))[0] == recorded
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert evidence.Evidence.load(path) == recorded
    for text, message in (("[]", "not a file from"), ("", "not a file from"), ('{"format_version": 99}', "format 99")):
        path.write_text(text)
        with pytest.raises(ValueError, match=message):
            evidence.obtain(str(path))
    with pytest.raises(ValueError, match="nor any of auto, live, h100"):
        evidence.obtain("nowhere")


def test_the_committed_notebook_holds_the_recording(recorded):
    notebook = nbformat.read(NOTEBOOKS / "soundness.ipynb", as_version=4)
    (cell,) = (cell for cell in notebook.cells if "verdict" in cell.metadata.get("tags", ()))
    assert Findings(recorded).exactness.radix_claim() in cell.outputs[0].data["text/plain"]
    assert "text/markdown" in cell.outputs[0].data
    drawn = json.dumps(charts.matrix(Findings(recorded).matrix).to_dict()["datasets"], sort_keys=True)
    assert drawn in json.dumps(notebook, sort_keys=True)
