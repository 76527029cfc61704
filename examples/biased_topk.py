"""Runs biased_topk.cu, through topklab's own launcher. docs/embedding.md does the same with CuPy and nvcc."""

from pathlib import Path

import torch

from topklab.runtime.launcher import Launch
from topklab.runtime.nvrtc import CudaSource

SOURCE = Path(__file__).with_suffix(".cu")
THREADS = 128


def biased_topk(scores: torch.Tensor, bias: torch.Tensor, k: int) -> torch.Tensor:
    """The int32 indices of `topklab.topk(scores + bias, k)`, for float32 scores (rows, n) and bias (n,)."""
    rows, n = scores.shape
    if not (scores.dtype == bias.dtype == torch.float32 and bias.shape == (n,) and bias.device == scores.device):
        raise ValueError("scores and bias must be float32, on one device, with one bias for each column")
    if not (rows > 0 and 0 <= k <= min(n, 512)):
        raise ValueError(f"this example needs a row, and k up to {min(n, 512)}")
    scores, bias = scores.contiguous(), bias.contiguous()
    columns = scores.new_empty(rows, k, dtype=torch.int32)
    name, grid = ("by_warp", -(-rows * 32 // THREADS)) if k <= 32 else ("by_block", min(rows, 1024))
    launch = Launch(CudaSource.of(SOURCE, name, BLOCK_THREADS=THREADS), "P P P i i i", grid, THREADS)
    launch(scores.data_ptr(), bias.data_ptr(), columns.data_ptr(), rows, n, k)
    return columns


if __name__ == "__main__":
    print(biased_topk(torch.randn(4, 256, device="cuda"), torch.randn(256, device="cuda"), 8))
