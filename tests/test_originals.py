"""PyTorch's kernels and triton_kernels as peers and as plain functions."""

import pytest
import torch

from topklab.core.device import H100
from topklab.core.errors import UnsupportedError
from topklab.lab.bench.peers.errors import MissingPeerError
from topklab.lab.bench.peers.originals import ORIGINALS
from topklab.lab.bench.workloads import parse
from topklab.lab.check.judge import Judge


@pytest.mark.parametrize(
    ("n", "k", "dtype", "takers"),
    [
        (256, 16, torch.float32, "torch_register triton_kernels"),
        (250, 16, torch.float32, "triton_kernels"),
        (256, 16, torch.bfloat16, "triton_kernels"),
        (8192, 64, torch.float32, "torch_radix torch_radix_deterministic"),
        (8190, 64, torch.float32, ""),
        (256, 10, torch.float32, ""),
        (32768, 16, torch.float32, ""),
    ],
)
def test_an_original_says_what_it_accepts(n, k, dtype, takers):
    x = torch.zeros(3, n, dtype=dtype)
    assert [name for name, original in ORIGINALS.items() if original.accepts(x, k)] == takers.split()
    assert not any(original.accepts(torch.zeros(3, n + 4, dtype=dtype)[:, :n], k) for original in ORIGINALS.values())


def test_an_original_that_is_not_built_names_the_command(tmp_path, monkeypatch):
    monkeypatch.setenv("TOPKLAB_CACHE", str(tmp_path))
    with pytest.raises(MissingPeerError, match="`topklab peers --arch sm_90 --peer torch_radix --workload 4x512,k=64`"):
        ORIGINALS["torch_radix"].prepare(parse("4x512,k=64"), True, H100)
    with pytest.raises(UnsupportedError, match="takes a contiguous CUDA tensor"):
        ORIGINALS["torch_radix"](torch.zeros(4, 512), 64)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ORIGINALS)
def test_an_original_is_right_as_a_plain_function(name):
    original = ORIGINALS[name]
    n, k = (8192, 64) if "radix" in name else (256, 32)
    x = torch.randn(5, n, device="cuda")
    try:
        values, indices = original(x, k)
    except MissingPeerError as error:
        pytest.skip(str(error))
    assert indices.dtype == torch.int64
    assert Judge(x, k).fault((values, indices), original.sorts, False) is None
