"""Routing as a model's own code writes it, on stable sorts. It shares no code with the product."""

import math

import torch


def best(merits, k):
    """On the CPU, whose sort ranks every NaN highest."""
    return merits.cpu().argsort(dim=-1, descending=True, stable=True)[..., :k].to(merits.device)


def reference(
    logits,
    k,
    scores="topk_softmax",
    bias=None,
    groups=None,
    top_groups=None,
    renormalize=False,
    scale=1.0,
    indices=None,
):
    """(weights, indices) for [rows, experts] logits, computed in float32 or float64."""
    x = logits if logits.dtype == torch.float64 else logits.float()
    row_scores = x.softmax(-1) if scores == "softmax" else x.sigmoid() if scores == "sigmoid" else x
    if indices is None:
        merits = (x if bias is None else row_scores + bias).detach()
        order = best(merits, merits.shape[1])
        if groups:
            grouped = merits.unflatten(1, (groups, -1))
            group_merits = grouped.gather(2, best(grouped, 1 if bias is None else 2)).sum(2)
            allowed = (order[:, :, None] // grouped.shape[2] == best(group_merits, top_groups)[:, None, :]).any(2)
            order = order[allowed].view(len(x), -1)
        indices = order[:, :k].sort().values
    weights = row_scores.gather(1, indices.long())
    if scores == "topk_softmax":
        weights = weights.softmax(1)
    if renormalize:
        weights = weights / (weights.sum(1, keepdim=True) + 1e-20)
    return (weights * scale).to(logits.dtype), indices


def bitmatrix_of(indices, experts):
    masks = [sum(1 << expert for expert in set(row) if 0 <= expert < experts) for row in indices.tolist()]
    words = [[mask >> 32 * word & 0xFFFFFFFF for word in range(math.ceil(experts / 32))] for mask in masks]
    return torch.tensor(words).to(torch.int32)
