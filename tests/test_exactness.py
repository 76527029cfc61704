"""The soundness study's comparison with aten and its checks of the originals, with stand-ins on the CPU."""

import math
from unittest import mock

import pytest
import torch

pytest.importorskip("pandas", reason="needs the `measure` extra")

import topklab
from topklab.lab.assets import ROOT
from topklab.lab.bench.peers.originals import ORIGINALS
from topklab.lab.studies.soundness import aten, originals
from topklab.lab.studies.soundness.exactness import Exactness
from topklab.lab.studies.soundness.findings import Findings
from topklab.lab.studies.soundness.recording import Evidence

CPU = torch.device("cpu")
RADIX = "torch_radix_deterministic"


def negative_nan_last(x, k):
    """A stable top-k, except that it puts a negative NaN behind the other winners."""
    values, indices = topklab.topk(x, k)
    order = (values.isnan() & values.signbit()).int().argsort(stable=True)
    return values.gather(1, order), indices.gather(1, order)


def test_a_row_is_classed_by_its_winners_and_their_ties():
    rows = {
        "no ties": [5, 4, 0.0, -0.0],
        "ties": [5, 4, 4, 1],
        "zeros of both signs": [5, 0.0, -0.0, -1],
        "a positive NaN": [math.nan, 0.0, -0.0, -1],
        "a negative NaN": [math.nan, math.nan, -math.nan, 1],
    }
    classes = aten.contents_of(torch.tensor([*rows.values()]), 2)
    assert [aten.CONTENTS[number] for number in classes] == list(rows)


def test_a_difference_is_traced_to_its_cause_and_shrunk(monkeypatch):
    monkeypatch.setattr(aten, "RADIX_SIZES", ((128, 64),))
    monkeypatch.setattr(aten, "REGISTER_SIZES", ())
    monkeypatch.setattr(aten, "_aten", negative_nan_last)
    monkeypatch.setitem(ORIGINALS, RADIX, topklab.topk)
    counts = aten.compared(CPU, 0, [RADIX])
    (shrunk,) = aten.disagreements(CPU, 0, counts)
    assert (shrunk["holds"], shrunk["slot"]) == ("a negative NaN", 0) and shrunk["got"].startswith("-nan (0xffc00000)")
    exactness = Exactness(counts, [shrunk])
    assert exactness.radix_claim().endswith("differ, each with a negative NaN.")
    assert exactness.by_content().holds.tolist() == list(aten.CONTENTS)
    assert exactness.register_claim() == "PyTorch's own register kernel did not run here."
    assert "was bit-exact" in Exactness([row for row in counts if not row["differ"]], []).radix_claim()


def test_an_original_goes_through_check_in_its_own_shapes(monkeypatch):
    stand_in = mock.Mock(side_effect=negative_nan_last, accepts=ORIGINALS[RADIX].accepts, sorts=True, title="its title")
    monkeypatch.setitem(ORIGINALS, RADIX, stand_in)
    monkeypatch.setitem(originals.SHAPES, RADIX, originals.SHAPES[RADIX][:2])
    found = originals.checked(RADIX, CPU, 0)
    assert found["kinds"] == ["nan_order"] and 0 < found["wrong"] < found["inputs"]
    assert {call.args[0].shape for call in stand_in.call_args_list} == {(16, 64), (8, 128)}


@pytest.mark.parametrize("name", originals.SHAPES)
def test_an_original_takes_every_shape_of_the_study(name):
    assert all(map(ORIGINALS[name].takes, originals.workloads(name)))


def test_originals_that_are_not_built_are_named_with_the_remedy(monkeypatch, tmp_path):
    monkeypatch.setenv("TOPKLAB_CACHE", str(tmp_path))
    assert "--study soundness" in originals.missing(CPU)[RADIX]


def test_a_released_recording_is_about_our_version_alone_and_says_so():
    findings = Findings(Evidence.load(ROOT / "tests/released/1b86cb3/soundness.json"))
    assert "did not run here, so its claim to be bit-exact with aten is not judged" in repr(findings.aten_answer())
    assert "radix_deterministic (ours, after PyTorch's design) has other values" in findings.aten_summary()
    assert len(findings.absent().paragraphs) == len(originals.SHAPES) and not findings.check_table().rows
    assert findings.against_aten.empty and len(findings.aten) == len(findings.evidence.aten)
    assert len(findings.disagreement_table().rows) == len(findings.evidence.disagreements)
