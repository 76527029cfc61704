"""topklab.route."""

import torch

from topklab.calls.library import is_plain, is_transformed
from topklab.ops.route import arguments as route_arguments
from topklab.ops.route import eager as route_eager
from topklab.ops.route import operator as route_op
from topklab.ops.route.layer import Routing
from topklab.ops.route.twin import route_in_torch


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
    if all(is_plain(t) for t in batch if isinstance(t, torch.Tensor)):
        result = route_eager.run(router, batch, counts)
    elif is_transformed():  # the kernels have no rule for vmap or forward mode, and torch's operators do
        result = route_in_torch(router, batch, counts)
    else:
        result = route_op.run(router, batch, counts)
    if logits.ndim == 2:
        return result
    weights, indices, bitmatrix = (t.view(*logits.shape[:-1], t.shape[1]) for t in result[:3])  # type: ignore[union-attr]
    return Routing(weights, indices, bitmatrix, result.counts)
