"""Running a checked route call on tensors that have memory: by the fused kernels, or else by their twin."""

import functools
from typing import Any

import torch

from topklab.api.route_twin import route_in_torch
from topklab.kernels.streaming import route_launch
from topklab.kernels.streaming.route_launch import Batch, Routing
from topklab.kernels.streaming.route_plan import RoutePlan, Router, plan_route

_plan = functools.lru_cache(maxsize=1024)(plan_route)


def run(router: Router, batch: Batch, counts: bool) -> Routing:
    plan = fused_plan(router, batch.logits)
    if plan is None:
        return route_in_torch(router, batch, counts)
    if batch.logits.requires_grad and torch.is_grad_enabled():
        return Routing(*_FusedRoute.apply(batch.logits, router, plan, batch, counts))
    return _fused(router, plan, batch, counts)


def fused_plan(router: Router, logits: torch.Tensor) -> RoutePlan | None:
    plan = _plan(router)
    return plan if isinstance(plan, RoutePlan) and _runs_kernels(logits) else None


def _runs_kernels(logits: torch.Tensor) -> bool:
    return logits.is_cuda


def _fused(router: Router, plan: RoutePlan, batch: Batch, counts: bool) -> Routing:
    logits, rows = batch.logits, len(batch.logits)
    out = Routing(
        logits.new_empty((rows, router.k)),
        logits.new_empty((rows, router.k), dtype=torch.int64),
        logits.new_empty((rows, router.words), dtype=torch.int32),
        logits.new_empty(router.experts, dtype=torch.int32) if counts else None,
    )
    with torch.cuda.device(logits.get_device()):
        route_launch.forward(router, plan, batch, out)
    return out


class _FusedRoute(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: torch.Tensor, router: Router, plan: RoutePlan, batch: Batch, counts: bool) -> Any:
        out = _fused(router, plan, batch, counts)
        n_rows, device_n_rows = batch.row_counts()
        ctx.save_for_backward(logits, out.indices, device_n_rows)
        ctx.set_materialize_grads(False)  # or autograd fills a tensor of zeros for each integer output
        ctx.settings = router, n_rows, batch.scale, batch.given is not None
        return tuple(out)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, weights_grad: torch.Tensor | None, *_: None) -> Any:
        if weights_grad is None:
            return (None,) * 5
        (logits, indices, device_n_rows), (router, n_rows, scale, given) = ctx.saved_tensors, ctx.settings
        batch = Batch(
            logits, None, indices if given else None, n_rows if device_n_rows is None else device_n_rows, scale
        )
        return route_launch.backward(router, batch, indices, weights_grad), None, None, None, None
