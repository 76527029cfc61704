"""topklab.distributed.topk, in real processes."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import topklab


@pytest.mark.parametrize(
    ("backend", "where", "ranks", "cases"),
    [
        ("gloo", "cpu", 4, 54),
        pytest.param("gloo", "cuda", 4, 6, marks=pytest.mark.gpu),
        pytest.param("nccl", "cuda", 1, 6, marks=pytest.mark.gpu),  # NCCL refuses two ranks on one GPU
    ],
)
def test_every_rank_gets_the_result_of_one_device(backend, where, ranks, cases, tmp_path):
    command = [sys.executable, "-m", "tests.shard_processes", backend, where, str(ranks), tmp_path / "rendezvous"]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == [cases] * ranks


@pytest.mark.parametrize(
    ("shard", "k", "error"),
    [(torch.tensor(1.0), 1, ValueError), (torch.ones(3), -1, RuntimeError), ([1.0], 1, TypeError)],
)
def test_a_bad_shard_is_refused_before_any_exchange(shard, k, error):
    with pytest.raises(error, match=r"one dimension|out of range|torch\.Tensor"):
        topklab.distributed.topk(shard, k)
