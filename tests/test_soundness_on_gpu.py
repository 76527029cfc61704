"""The soundness study's experiments. They need neither z3 nor Jupyter."""

import subprocess
import sys

import pytest
import torch

from topklab.lab.studies.soundness import aten, counter, smallest, stress

GPU = torch.device("cuda")


def test_the_smallest_inputs_fail_as_on_the_model(device):
    rows = smallest.smallest(torch.device(device))
    assert rows and all(row["expected"] != row["got"] == row["model"] for row in rows)


def test_recording_imports_no_solver():
    program = "import sys; sys.modules.update(z3=None, altair=None, IPython=None)\n"
    program += "import topklab.lab.studies.soundness.recording"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.gpu
def test_only_the_published_sentinel_loses_logits():
    published, *others = smallest.logits(GPU)
    assert published["wrong"] == published["negative"] > 0 and [row["wrong"] for row in others] == [0, 0]


@pytest.mark.gpu
def test_the_narrowed_counter_follows_the_rule():
    assert [row["observed"] for row in counter.on_gpu(GPU)] == ["right", "reads twice", "reads twice", "never ends"]


@pytest.mark.gpu
def test_stress_finds_the_planted_faults_and_no_other():
    """The missing barrier shows only if the GPU happens to let the merging warp run ahead, so it is not required to."""
    rows = [row for row in stress.stress(GPU, seed=0, rounds=1) if row["kernel"] != "missing barrier"]
    assert all(bool(row["wrong"]) == row["planted"] for row in rows), rows


@pytest.mark.gpu
def test_our_versions_are_a_stable_sort_wherever_aten_differs():
    assert not any(row["unstable"] for row in aten.compared(GPU, 0, ["radix_deterministic", "register"]))
