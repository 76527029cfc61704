"""topklab.route."""

import numbers
from typing import Any

import torch

from topklab.calls import arguments, arrays
from topklab.calls.entry_point import Arguments, entry_point
from topklab.calls.operator import Outputs
from topklab.ops.route.layer import Routing
from topklab.ops.route.operator import ROUTE
from topklab.ops.route.request import RouteRequest


def _result(request: RouteRequest, outputs: Outputs) -> Routing:
    weights, indices, bitmatrix, counts = outputs
    return Routing(weights, indices, bitmatrix, counts if request.counts else None)


@entry_point(ROUTE, _result)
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
    weight_dtype: torch.dtype | None = None,
) -> Arguments:
    """Send each row of [..., experts] logits to k experts. Returns a `Routing`.

    Experts rank as in `topklab.topk`, and come out in ascending order. The weights are differentiable in the logits.

    Args:
        logits: A floating-point tensor, or a NumPy or CuPy array. The results are of the same kind.
        k: How many experts each row goes to.
        scores: "topk_softmax" (over the k winners), "softmax" (over the whole row), "sigmoid" or "raw".
        bias: One number for each expert, added to its score for the choice alone. Under "topk_softmax" it is added
            to the logit.
        groups: Split the experts into this many equal runs. A group ranks by the sum of its two best experts if there
            is a bias (DeepSeek-V3), and else by its best (DeepSeek-V2).
        top_groups: Choose only within this many of the best groups.
        renormalize: Divide a row's weights by their sum plus 1e-20.
        scale: Multiplies the weights last.
        indices: [..., k] experts to use, in this order, in place of choosing. A slot that names no expert (-1, say)
            gets weight 0 and no bit.
        n_rows: Route only this many leading rows. As a tensor on the logits' device, it is clamped and never read by
            the host. Later rows of the results hold no meaningful values, are not counted and have no gradient.
        counts: Also count the rows that go to each expert.
        weight_dtype: The dtype of the weights, by default that of the logits. They are rounded to it only once.
    """
    if groups is None and top_groups is None:
        groups = top_groups = 1
    elif groups is None or top_groups is None:
        raise ValueError("groups and top_groups go together: give both or neither")
    if not (type(k) is type(groups) is type(top_groups) is int and type(renormalize) is type(counts) is bool):
        k = arguments.as_int("k", k)
        groups, top_groups = arguments.as_int("groups", groups), arguments.as_int("top_groups", top_groups)
        renormalize, counts = arguments.as_bool("renormalize", renormalize), arguments.as_bool("counts", counts)
    if type(scale) is not float:
        scale = _as_float("scale", scale)
    scale += 0.0  # -0.0 becomes 0.0. The cache takes the two for equal, so the result would depend on which came first.
    if not isinstance(scores, str):
        raise ValueError(f"scores must be one of the names of a score function, not {scores!r}")
    if weight_dtype is not None:
        weight_dtype = arrays.as_torch_dtype("weight_dtype", weight_dtype)
    host_n_rows = device_n_rows = None
    if n_rows is not None:
        if isinstance(n_rows, torch.Tensor) or (not isinstance(n_rows, int) and arrays.library_of(n_rows)):
            device_n_rows = n_rows
        else:
            host_n_rows = arguments.as_int("n_rows", n_rows)
    request = RouteRequest(host_n_rows, scale, k, scores, groups, top_groups, renormalize, counts, weight_dtype)
    return request, (logits, bias, indices, device_n_rows), None


def _as_float(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    return float(value)
