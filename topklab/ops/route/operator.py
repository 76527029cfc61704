"""torch.ops.topklab.route: what compilers and dispatch modes see of route."""

from typing import Any

import torch

from topklab.calls.library import LIBRARY, define
from topklab.ops.route import eager as route_eager
from topklab.ops.route.layer import Batch, Router, Routing
from topklab.ops.route.tiles import launch as route_launch
from topklab.ops.route.twin import route_in_torch

# A checked Router and Batch, spelled out. The logits are [rows, experts].
_CALL = (
    "Tensor logits, Tensor? bias, Tensor? given, Tensor? device_n_rows, SymInt? n_rows, float scale, "
    "SymInt k, str scores, int groups, int top_groups, bool renormalize"
)


def run(router: Router, batch: Batch, counts: bool) -> Routing:
    logits, bias, given, n_rows, scale = batch
    limits = (n_rows, None) if isinstance(n_rows, torch.Tensor) else (None, n_rows)
    layer = (router.k, router.scores, router.groups, router.top_groups, router.renormalize)
    weights, indices, bitmatrix, tallies = ROUTE(logits, bias, given, *limits, scale, *layer, counts)
    return Routing(weights, indices, bitmatrix, tallies if counts else None)


def _parse(
    logits: torch.Tensor, bias: Any, given: Any, device_n_rows: Any, n_rows: Any, scale: float, k: int, *layer: Any
) -> tuple[Router, Batch]:
    """A compiler may have changed any tensor's strides, and only the logits' are free."""
    bias, given = (None if t is None else t.contiguous() for t in (bias, given))
    batch = Batch(logits, bias, given, n_rows if device_n_rows is None else device_n_rows, scale)
    return Router(logits.shape[1], k, logits.dtype, *layer), batch


def _forward(*inputs: Any) -> tuple[torch.Tensor, ...]:
    """An operator cannot return None, so counts that were not asked for are empty."""
    router, batch = _parse(*inputs[:-1])
    *dense, counts = route_eager.run(router, batch._replace(logits=batch.logits.detach()), inputs[-1])
    return *(t.contiguous() for t in dense), batch.logits.new_empty(0, dtype=torch.int32) if counts is None else counts  # type: ignore[union-attr]


def _fake_forward(*inputs: Any) -> tuple[torch.Tensor, ...]:
    router, batch = _parse(*inputs[:-1])
    new, rows = batch.logits.new_empty, batch.logits.shape[0]
    return (
        new((rows, router.k)),
        new((rows, router.k), dtype=torch.int64),
        new((rows, (router.experts + 31) // 32), dtype=torch.int32),
        new(router.experts if inputs[-1] else 0, dtype=torch.int32),
    )


def _backward(weights_grad: torch.Tensor, indices: torch.Tensor, *call: Any) -> torch.Tensor:
    router, batch = _parse(*call)
    if route_eager.fused_plan(router, batch):
        with torch.cuda.device(indices.get_device()):
            return route_launch.backward(router, batch, indices.contiguous(), weights_grad)
    # The dispatcher turns autograd off for a kernel, and the twin has no other gradient.
    with torch._C._SetExcludeDispatchKeyGuard(torch.DispatchKey.AutogradFunctionality, False), torch.enable_grad():
        logits = batch.logits.detach().requires_grad_()
        weights = route_in_torch(router, batch._replace(logits=logits, given=indices), False).weights
        return torch.autograd.grad(weights, logits, weights_grad)[0].contiguous()


def _fake_backward(weights_grad: torch.Tensor, indices: torch.Tensor, logits: torch.Tensor, *_: Any) -> torch.Tensor:
    return logits.new_empty(logits.shape)


ROUTE = define(
    "route",
    f"({_CALL}, bool counts) -> (Tensor weights, Tensor indices, Tensor bitmatrix, Tensor counts)",
    _forward,
    _fake_forward,
)
ROUTE_BACKWARD = define(
    "route_backward", f"(Tensor weights_grad, Tensor indices, {_CALL}) -> Tensor", _backward, _fake_backward
)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[torch.Tensor, ...]) -> None:
    logits, _, given, device_n_rows, *ctx.scalars, _ = inputs
    ctx.was_given = given is not None
    ctx.save_for_backward(logits, output[1], device_n_rows)


@torch.autograd.function.once_differentiable
def _differentiate(ctx: Any, weights_grad: torch.Tensor, *_: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    logits, indices, device_n_rows = ctx.saved_tensors
    call = (logits, None, indices if ctx.was_given else None, device_n_rows, *ctx.scalars)
    return ROUTE_BACKWARD(weights_grad, indices, *call), *[None] * len(call)


torch.library.register_autograd("topklab::route", _differentiate, setup_context=_remember, lib=LIBRARY)
