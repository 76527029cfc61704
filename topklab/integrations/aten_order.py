"""The order in which aten's CUDA kernels return an unsorted top-k. Programs, and PyTorch's own tests, rely on it."""

import torch

from topklab.core.keys import bits_of
from topklab.ops.topk.function import topk


def in_atens_order(values: torch.Tensor, indices: torch.Tensor, dim: int, n: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Reorder a sorted result: the winners that beat the k-th value by index, then those that tie with it by index."""
    k = values.shape[dim]
    kth = values.narrow(dim, k - 1, 1)
    is_tied = values == kth
    if values.is_floating_point():
        is_tied |= values.isnan() & kth.isnan()
    order = topk(indices.add(is_tied, alpha=n), k, dim, largest=False).indices
    return bits_of(values).gather(dim, order).view(values.dtype), indices.gather(dim, order)
