"""Joining an operator's first output to the autograd graph of its first input."""

from typing import Any

import torch

from topklab.calls.operator import Inputs, Operator, Outputs
from topklab.core import torch_private


def is_recorded(x: torch.Tensor) -> bool:
    """Whether autograd records a call on x.

    Such a call must be repeatable, because a checkpoint runs it again for the backward pass.
    """
    return x.requires_grad and torch.is_grad_enabled()


def join(operator: Operator[Any], request: Any, inputs: Inputs, outputs: Outputs) -> Outputs:
    """The same outputs, with the first now a function of the first input."""
    # The outputs are passed inside a tuple, where autograd does not look. If it saw one as an argument, it would treat
    # that as an input which `forward` returns unchanged, and would give back a view of it.
    joined = _Joined.apply(inputs[0], operator, request, (inputs, outputs))  # type: ignore[attr-defined]
    return (joined, *outputs[1:])


class _Joined(torch_private.SingleLevelFunction):  # type: ignore[misc,valid-type]
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, operator: Operator[Any], request: Any, tensors: Any) -> torch.Tensor:
        inputs, outputs = tensors
        ctx.operator = operator
        ctx.request = request
        ctx.shape = x.shape
        saved = operator.saved(request, inputs, outputs)
        ctx.save_for_backward(*saved)
        ctx.save_for_forward(*saved)
        return outputs[0]

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return ctx.operator.gradient(ctx.request, ctx.shape, ctx.saved_tensors, upstream), None, None, None

    @staticmethod
    def jvp(ctx: Any, tangent: torch.Tensor, *_: None) -> torch.Tensor:
        # torch turns forward mode off here, and then an enclosing jvp would get zeros.
        with torch_private.set_forward_mode_enabled(True):
            return ctx.operator.tangent(ctx.request, ctx.saved_tensors, tangent)
