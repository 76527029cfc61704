"""Running a checked route call on tensors that have memory: by the fused kernels, or else by their twin."""

import functools
from typing import Any

import torch

from topklab.ops.route.layer import Batch, Router, Routing
from topklab.ops.route.teams import launch
from topklab.ops.route.teams.plan import MOST_ROWS, TeamPlan, plan_teams
from topklab.ops.route.tiles import launch as route_launch
from topklab.ops.route.tiles.plan import RoutePlan, plan_route
from topklab.ops.route.twin import route_in_torch
from topklab.runtime.devices import device_of

Plan = TeamPlan | RoutePlan


def run(router: Router, batch: Batch, counts: bool) -> Routing:
    plan = fused_plan(router, batch)
    if plan is None:
        return route_in_torch(router, batch, counts)
    if batch.logits.requires_grad and torch.is_grad_enabled():
        return Routing(*_FusedRoute.apply(batch.logits, router, plan, batch, counts))
    return _fused(router, plan, batch, counts)


def fused_plan(router: Router, batch: Batch) -> Plan | None:
    logits = batch.logits
    if not _runs_kernels(logits):
        return None
    return _plan(router, batch.given is None and logits.shape[0] <= MOST_ROWS, logits.device)


@functools.lru_cache(maxsize=1024)
def _plan(router: Router, suits_teams: bool, where: torch.device) -> Plan | None:
    """Triton's kernels take all that the team kernel does, so the backward pass serves both."""
    plan = plan_teams(router, device_of(where))
    if suits_teams and isinstance(plan, TeamPlan):
        return plan
    tiles = plan_route(router)
    return tiles if isinstance(tiles, RoutePlan) else None


def _runs_kernels(logits: torch.Tensor) -> bool:
    return logits.is_cuda


def _fused(router: Router, plan: Plan, batch: Batch, counts: bool) -> Routing:
    gpu = batch.logits.get_device()
    if gpu >= 0 and gpu != torch._C._cuda_getDevice():
        with torch.cuda.device(gpu):
            return _fused(router, plan, batch, counts)
    entries: Any = torch._C._dynamo.guards  # Inductor's entries to the allocator skip the dispatcher
    new = entries._empty_strided_cuda if gpu >= 0 else entries._empty_strided_cpu
    rows, k, words = batch.logits.shape[0], router.k, router.words
    out = Routing(
        new((rows, k), (k, 1), router.dtype),
        new((rows, k), (k, 1), torch.int64),
        new((rows, words), (words, 1), torch.int32),
        new((router.experts,), (1,), torch.int32) if counts else None,
    )
    if isinstance(plan, TeamPlan):
        launch.forward(router, plan, batch, out)
    else:
        route_launch.forward(router, plan, batch, out)
    return out


class _FusedRoute(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: torch.Tensor, router: Router, plan: Plan, batch: Batch, counts: bool) -> Any:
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
