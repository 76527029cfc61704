"""Joining a top-k's values to the autograd graph of its input."""

from typing import Any

import torch


class Selected(torch.autograd.Function):
    """`values`, already taken from x at `indices`, as a function of x. Index -1 marks a slot that has no source.

    Unlike a gather, this reads x no second time and keeps every NaN's payload.
    """

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, dim: int, values: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
        ctx.shape, ctx.dim = x.shape, dim
        ctx.save_for_backward(indices)
        ctx.mark_dirty(values)  # returned as it is, not as a view, so that the caller may change it in place
        return values

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:  # type: ignore[override]
        (indices,) = ctx.saved_tensors
        targets, amounts = indices.long().clamp(min=0), gradient.masked_fill(indices < 0, 0)
        return gradient.new_zeros(ctx.shape).scatter_add_(ctx.dim, targets, amounts), None, None, None
