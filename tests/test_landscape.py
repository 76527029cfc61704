"""The landscape study: its conclusions from known times, and that it concludes nothing from cases that did not run."""

import dataclasses
from unittest import mock

import pandas as pd
import pytest
from typer.testing import CliRunner

from topklab.cli import app
from topklab.core.device import H100
from topklab.dispatch.registry import registry
from topklab.lab.bench.contestants import PEERS
from topklab.lab.bench.peers import building
from topklab.lab.bench.records import case_record
from topklab.lab.bench.runs import Run
from topklab.lab.studies import landscape
from topklab.lab.studies.authors import whose_code
from topklab.lab.studies.landscape import Landscape, counters

TIMES = {
    "topklab": 10,
    "floor": 4,
    "torch": 20,
    "register": 5,
    "radix": 8,
    "radix_deterministic": 10,
    "torch_register": 15,
    "torch_radix": 16,
    "torch_radix_deterministic": 17,
    "torch_register_int64": 18,
    "torch_radix_int64": 18,
    "torch_radix_deterministic_int64": 19,
    "triton_kernels": 12,
    "streaming": 8,
    "route": 6,
}


def cases(**changes):
    grid = {"rows": "2", "lengths": "64 256", "ks": "8", "variants": "register", "peers": "raft"}
    gate = {"gate_rows": "4 512", "gate_lengths": "128 256 2048", "gate_ks": "16 64"}
    return landscape.list_cases(**grid | gate | {"expert_workloads": "64x128,k=4"} | changes)


def study_of(listed, microseconds=lambda name, w: TIMES.get(name), baseline="aten"):
    """A contestant takes `microseconds(name, workload)`, or refuses if that is None."""
    records = []
    for case in listed:
        for contestant in case.line_up(case.workload, H100):
            taken = microseconds(contestant.name, case.workload)
            outcome = {"microseconds": taken} if taken else {"status": "unsupported", "detail": "it is not built"}
            record = case_record(case.workload, case.distribution, case.sorted, contestant)
            records.append(record | {"implementation": baseline, "microseconds": float("nan")} | outcome)
    return Landscape(Run(pd.DataFrame(records), {"gpu": dataclasses.asdict(H100)}))


def everything_said(study):
    parts = [study.verdict(), study.standings(), study.absent(), study.losses(), study.losses(sorted=False)]
    parts += [study.gate_in_words(), study.redrawn_gate(), study.cost_in_words(), study.versions_table()]
    return "\n".join(map(repr, [*parts, study.router_table(), study.routers_in_words()]))


def test_a_loss_is_shown_with_whose_code_won():
    study = study_of(cases(), lambda name, w: 30 if (name, w.n) == ("register", 256) else TIMES.get(name))
    assert study.losses().rows == [["2x64,k=8", "10.0", "register", whose_code("register"), "5.0", "2.00x", "yes"]]
    assert "1 of 2 cells with sorted results and 2 of 2 cells with unsorted results" in repr(study.verdict())
    assert "raft was timed in no cell: it is not built." in repr(study.absent())


def test_the_gate_is_judged_on_pytorchs_kernels_with_their_conversion_to_int64():
    slow = ("torch_radix_int64", 512, 128, 64)
    study = study_of(cases(), lambda name, w: 25 if (name, w.rows, w.n, w.k) == slow else TIMES.get(name))
    assert "not safe on the H100 for PyTorch's own kernels: they lose to aten in 1 of the 6" in repr(study.verdict())
    assert "taking up to 1.25x its time" in repr(study.verdict())
    assert "is safe on the H100 for our versions" in repr(study.gate_in_words())
    assert set(study.gate.code) == {"PyTorch's own kernels"}


def test_the_gate_is_judged_by_the_kernel_that_it_picks():
    study = study_of(cases(), lambda name, w: 30 if name == "torch_register_int64" else TIMES.get(name))
    losing = study.gate[study.gate.loses]
    assert set(zip(losing.rows, losing.k, losing.kernel, strict=True)) == {(512, 16, "register")}


def test_determinism_and_our_lead_come_from_the_kernels_alone():
    study = study_of(cases())
    theirs, ours = study.cost_in_words().paragraphs
    assert "PyTorch's own kernels, determinism costs 6.2%" in theirs and "within the claimed" in theirs
    assert "our versions of PyTorch's kernels, determinism costs 25.0%" in ours
    leads = study.versions.groupby("kernel").speed_up.mean().round(6).to_dict()
    assert leads == {"register": 3, "radix": 2, "radix_deterministic": 1.7}
    assert "our route runs at 2.0x and our streaming runs at 1.5x the speed" in repr(study.routers_in_words())


def test_a_length_that_did_not_run_is_neither_a_loss_nor_inside_a_range_of_wins():
    study = study_of(cases(gate_rows="512", gate_ks="64"), lambda name, w: None if w.n == 256 else TIMES.get(name))
    assert study.redrawn_gate().rows == [["64", "512", "128, 2048", "128, 2048", "", "", "256"]]


def test_without_the_originals_nothing_is_said_of_them():
    study = study_of(cases(), lambda name, w: None if name.startswith(("torch_", "triton_")) else TIMES.get(name))
    verdict = repr(study.verdict())
    assert "PyTorch's own kernels did not run here" in verdict and "was not timed beside our versions" in verdict
    assert "safe" not in verdict and "determinism" not in verdict
    assert set(study.gate.code) == set(study.determinism.code) == {"our versions of PyTorch's kernels"}


def test_torchs_own_override_is_not_taken_for_aten():
    study = study_of(cases(), baseline="cutedsl")
    assert study.gate.empty and "safe" not in everything_said(study)
    assert "In 12 cells torch.topk ran its own override" in repr(study.gate_in_words())


@pytest.mark.parametrize("regime", ["grid", "unsorted", "gate", "experts"])
def test_one_part_of_the_study_is_shown_alone(regime):
    study = study_of([case for case in cases() if case.workload.regime == regime])
    said = everything_said(study)
    assert ("the fastest in" in said) == (regime in ("grid", "unsorted"))
    assert ("is behind in none" in said) == (regime == "unsorted")
    assert ("gate is safe" in said) == (regime == "gate")
    charts = pytest.importorskip("topklab.charts.originals", exc_type=ImportError)
    drawn = [charts.engine_leads(study.duels), charts.versions(study.versions), charts.routers(study.routers)]
    assert [bool(chart and chart.to_dict()) for chart in drawn] == [regime == r for r in ("grid", "gate", "experts")]


def test_parameters_that_name_no_recorded_cell_of_the_grid_give_no_winner():
    source = landscape.obtain(landscape.list_cases(rows="64", ks="50"), "h100")
    said = everything_said(Landscape(source.run))
    assert "No cell of the grid was timed" in said and "behind" not in said and "the fastest" not in said


def test_the_engine_does_not_win_a_cell_that_it_ran_alone():
    study = study_of(cases(), lambda name, w: TIMES[name] if name in ("topklab", "floor") else None)
    assert study.winners.empty and "No cell of the grid was timed" in repr(study.verdict())


def test_every_peer_enters_and_every_contestant_has_known_authors():
    first = landscape.list_cases()[0]
    assert {one.name for one in first.line_up(first.workload, H100)} >= set(PEERS)
    assert [name for name in (*PEERS, *registry()) if whose_code(name) == "not known"] == []


@pytest.mark.parametrize(
    ("study", "peer", "shape"), [("landscape", "gvr2", (16384, 8)), ("soundness", "torch_radix", (1028, 64))]
)
def test_topklab_peers_builds_a_studys_own_shapes(study, peer, shape):
    with mock.patch.object(building, "build", return_value=[]) as build:
        result = CliRunner().invoke(app, ["peers", "--arch", "sm_90", "--study", study, "--peer", peer])
    (call,) = build.call_args_list
    assert result.exit_code == 0 and call.args[0] == [peer] and shape in {(w.n, w.k) for w in call.args[1]}


@pytest.mark.parametrize(("options", "message"), [("speed", "not 'speed'"), ("soundness --workload few", "not both")])
def test_topklab_peers_refuses_a_study_that_it_cannot_build_for(options, message):
    result = CliRunner().invoke(app, ["peers", "--arch", "sm_90", "--study", *options.split()])
    assert result.exit_code == 2 and message in result.output


def test_an_inexact_peer_is_shown_but_wins_nothing():
    study = study_of(cases(peers="quack"), lambda name, w: 1 if name == "quack" else TIMES.get(name))
    assert "quack" not in {*study.winners.contestant, *study.duels.contestant_rival}
    assert "quack (inexact)" in repr(study.standings())


def test_counters_are_matched_to_launches_only_if_each_call_made_one_kernel():
    metrics = list(counters._METRICS.values())
    lines = ["==PROF== Connected", ",".join(["ID", *metrics]), "," * len(metrics)]
    lines += [f"{number}" + f',"1,00{number % 10}"' * len(metrics) for number in range(len(counters._LAUNCHES))]
    second = counters.read_launches("\n".join(lines))[1]
    assert (second["contestant"], second["instructions"]) == ("register", 1001)
    with pytest.raises(ValueError, match="cannot be told apart"):
        counters.read_launches("\n".join(lines[:-1]))
