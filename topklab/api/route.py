"""topklab.route."""

import functools
from typing import Any

import torch

from topklab.api import route_arguments
from topklab.api.route_twin import route_in_torch
from topklab.kernels.streaming import route_launch
from topklab.kernels.streaming.route_launch import Batch, Routing
from topklab.kernels.streaming.route_plan import RoutePlan, Router, plan_route

_plan = functools.lru_cache(maxsize=1024)(plan_route)


def route(
    logits: torch.Tensor,
    k: int,
    *,
    scores: str = "topk_softmax",
    bias: torch.Tensor | None = None,
    groups: int | None = None,
    top_groups: int | None = None,
    renormalize: bool = False,
    scale: float = 1.0,
    indices: torch.Tensor | None = None,
    n_rows: int | torch.Tensor | None = None,
    counts: bool = False,
) -> Routing:
    """Send each row of [..., experts] logits to k experts: (weights, indices, bitmatrix, counts).

    Experts rank as in `topklab.topk`, and come out in ascending order. The weights are differentiable in the logits.

    Args:
        scores: "topk_softmax" (over the k winners), "softmax" (over the whole row), "sigmoid" or "raw".
        bias: one number per expert, added to its score for the choice alone. Under "topk_softmax", to its logit.
        groups: split the experts into this many equal runs, and choose within the best `top_groups` of them. A group
            ranks by the sum of its two best experts if there is a bias (DeepSeek-V3), else by its best (DeepSeek-V2).
        renormalize: divide a row's weights by their sum plus 1e-20.
        scale: multiplies the weights last.
        indices: [..., k] experts to use, in this order, in place of choosing. A slot that names no expert (-1, say)
            gets weight 0 and no bit.
        n_rows: route only this many leading rows. As a tensor on the logits' device, it is clamped and never read by
            the host. Later rows of the results hold no meaningful values, are not counted and have no gradient.
        counts: also count the rows that go to each expert.
    """
    router = route_arguments.as_router(logits, k, scores, groups, top_groups, renormalize)
    batch = route_arguments.as_batch(router, logits, bias, indices, n_rows, scale)
    if not isinstance(counts, bool):
        raise TypeError(f"counts must be a bool, not {type(counts).__name__}")
    plan = _plan(router)
    if not (isinstance(plan, RoutePlan) and _runs_kernels(logits)):
        result = route_in_torch(router, batch, counts)
    elif logits.requires_grad and torch.is_grad_enabled():
        result = Routing(*_FusedRoute.apply(batch.logits, router, plan, batch, counts))
    else:
        result = _fused(router, plan, batch, counts)
    if logits.ndim == 2:
        return result
    weights, indices, bitmatrix = (t.view(*logits.shape[:-1], t.shape[1]) for t in result[:3])  # type: ignore[union-attr]
    return Routing(weights, indices, bitmatrix, result.counts)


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
