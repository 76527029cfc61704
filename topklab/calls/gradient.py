"""Joining a top-k's values to the autograd graph of its input."""

from typing import Any

import torch
from torch.autograd.forward_ad import _set_fwd_grad_enabled
from torch.autograd.function import _SingleLevelFunction


def is_recorded(x: torch.Tensor) -> bool:
    """Whether autograd records a call on x.

    Such a call always sorts: a checkpoint runs it again for the backward pass, which needs the same order.
    """
    return x.requires_grad and torch.is_grad_enabled()


def join(x: torch.Tensor, dim: int, result: tuple[torch.Tensor, torch.Tensor], ragged: bool) -> tuple[Any, Any]:
    """The result, with its values a function of x. If `ragged`, index -1 marks a slot that has no source."""
    return _Selected.apply(x, dim, result, ragged), result[1]  # type: ignore[attr-defined]


class _Selected(_SingleLevelFunction):
    """Unlike a gather, this reads x no second time and keeps every NaN's payload.

    Like a built-in operator's formula, it serves one level of torch.func, and the dispatcher sees to the others.
    """

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, dim: int, result: tuple[torch.Tensor, ...], ragged: bool) -> torch.Tensor:
        values, indices = result  # inside a tuple, autograd does not take them for inputs and return views
        ctx.shape, ctx.dim, ctx.ragged = x.shape, dim, ragged
        ctx.save_for_backward(indices)
        ctx.save_for_forward(indices)
        return values

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:  # type: ignore[override]
        indices = ctx.saved_tensors[0].long()
        zeros = gradient.new_zeros(()).expand(ctx.shape)  # out of place for vmap, and still written only once
        if ctx.ragged:
            spread = zeros.scatter_add(ctx.dim, indices.clamp(min=0), gradient.masked_fill(indices < 0, 0))
        else:
            spread = zeros.scatter(ctx.dim, indices, gradient)
        return spread, None, None, None

    @staticmethod
    def jvp(ctx: Any, tangent: torch.Tensor, *_: None) -> torch.Tensor:  # type: ignore[override]
        indices = ctx.saved_tensors[0].long()
        with _set_fwd_grad_enabled(True):  # torch turns it off here, and an enclosing jvp would get zeros
            if ctx.ragged:
                return tangent.gather(ctx.dim, indices.clamp(min=0)).masked_fill(indices < 0, 0)
            return tangent.gather(ctx.dim, indices)
