"""Routing in plain torch operators: the twin of the fused kernels. It serves CPU tensors and what they refuse."""

import math

import torch

from topklab.ops.route.layer import RENORMALIZE_EPSILON, Batch, Router, Routing
from topklab.ops.topk.function import topk


def route_in_torch(router: Router, batch: Batch, counts: bool) -> Routing:
    logits = batch.logits.to(torch.float64 if torch.float64 in (router.dtype, router.weight_dtype) else torch.float32)
    live = torch.arange(logits.shape[0], device=logits.device)[:, None] < (
        logits.shape[0] if batch.n_rows is None else batch.n_rows
    )
    logits = logits.where(live, 0)  # whatever lies in a later row, its gradient is 0
    scores = {"softmax": lambda x: x.softmax(1), "sigmoid": torch.sigmoid}.get(router.scores, lambda x: x)
    if batch.given is not None:
        indices = batch.given.to(torch.int64, copy=True)
    elif batch.bias is None:
        indices = _choose(router, logits.detach(), 1)
    else:
        indices = _choose(router, scores(logits.detach()) + batch.bias.detach().to(logits.dtype), 2)

    valid = live & (indices >= 0) & (indices < router.experts)
    experts = indices.where(valid, 0)
    if router.scores == "softmax":
        weights = scores(logits).gather(1, experts)
    else:  # a loser's NaN must not reach the gradient, so gather first
        weights = scores(logits.gather(1, experts).where(valid, -math.inf))
    weights = (weights.softmax(1) if router.scores == "topk_softmax" else weights).where(valid, 0)
    if router.renormalize:
        weights = weights / (weights.sum(1, keepdim=True) + RENORMALIZE_EPSILON)
    weights = (weights * batch.scale).where(valid, 0).to(router.weight_dtype or router.dtype)

    bits = valid.new_zeros(logits.shape[0], 32 * router.words + 1)  # the last column takes the slots without an expert
    bits = bits.scatter(1, indices.where(valid, 32 * router.words), True)[:, :-1]
    places = torch.arange(32, dtype=torch.int32, device=bits.device)
    bitmatrix = (bits.unflatten(1, (router.words, 32)).int() << places).sum(2, dtype=torch.int32)
    return Routing(weights, indices, bitmatrix, bits[:, : router.experts].sum(0, dtype=torch.int32) if counts else None)


def _choose(router: Router, choice_scores: torch.Tensor, experts_per_group_score: int) -> torch.Tensor:
    if router.groups == 1:
        return _ascending_top(choice_scores, router.k)
    size = router.group_size
    group_best = topk(choice_scores.unflatten(1, (router.groups, size)), min(experts_per_group_score, size)).values
    groups = _ascending_top(group_best.sum(2), router.top_groups)
    eligible = (groups[:, :, None] * size + torch.arange(size, device=choice_scores.device)).flatten(1)
    return eligible.gather(1, _ascending_top(choice_scores.gather(1, eligible), router.k))


def _ascending_top(choice_scores: torch.Tensor, k: int) -> torch.Tensor:
    return topk(topk(choice_scores, k, sorted=False).indices, k, largest=False).values
