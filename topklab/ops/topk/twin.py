"""`topk` in plain torch operators, which serves CPU tensors."""

import torch

from topklab.core.keys import bits_of, ordered_keys, worst_value
from topklab.core.selection import stable_top, stable_top_ragged


def stable_topk(
    x: torch.Tensor, k: int, dim: int, largest: bool, sorted: bool, lengths: torch.Tensor | None
) -> tuple[torch.Tensor, torch.Tensor]:
    """Contiguous values and int64 indices. x is not empty, 0 <= dim < x.ndim, and 1 <= k <= x.shape[dim].

    `lengths` has x's shape without `dim`, and is not yet clamped.
    """
    rows = x.movedim(dim, -1).reshape(-1, x.shape[dim])
    keys = ordered_keys(rows, largest)
    if lengths is None:
        indices = stable_top(keys, k)
    else:
        indices = stable_top_ragged(keys, k, lengths.flatten().long().clamp(0, x.shape[dim]))
    values = bits_of(rows).gather(1, indices.clamp(min=0)).view(x.dtype)
    values.masked_fill_(indices < 0, worst_value(x.dtype, largest))
    shape = (*x.shape[:dim], *x.shape[dim + 1 :], k)
    return values.view(shape).movedim(-1, dim).contiguous(), indices.view(shape).movedim(-1, dim).contiguous()
