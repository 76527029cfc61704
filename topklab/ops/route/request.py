"""A call of `route` as plain data, with its checks."""

from typing import Any, NamedTuple

import torch

from topklab.calls import arguments
from topklab.calls.operator import Inputs
from topklab.core.keys import DTYPES
from topklab.core.problem import describe
from topklab.core.torch_private import check_size
from topklab.ops.route.layer import SCORES, Batch, Router

_MAX_EXPERTS = 2**30  # The kernels count columns, padding included, in int32.

INPUT_NAMES = ("logits", "bias", "given", "device_n_rows")


class RouteRequest(NamedTuple):
    n_rows: int | None  # A row count that lies on the device is an input instead.
    scale: float
    k: int
    scores: str
    groups: int
    top_groups: int
    renormalize: bool
    counts: bool = False
    weight_dtype: torch.dtype | None = None


def check(request: RouteRequest, inputs: Inputs) -> None:
    logits, bias, given, device_n_rows = inputs
    arguments.check_input(logits)
    if not logits.is_floating_point():
        raise TypeError(f"logits must be floating point, not {logits.dtype}")
    if logits.ndim == 0:
        raise ValueError("logits needs a last dimension, with one entry per expert")
    if request.scores not in SCORES:
        raise ValueError(f"scores must be one of {', '.join(map(repr, SCORES))}, not {request.scores!r}")
    weight_dtype = request.weight_dtype
    if weight_dtype is not None and not (weight_dtype in DTYPES and weight_dtype.is_floating_point):
        raise TypeError(f"weight_dtype must be float16, bfloat16, float32 or float64, not {weight_dtype}")
    experts, k = logits.shape[-1], request.k
    _require(experts <= _MAX_EXPERTS, "route takes at most {} experts, not {}", _MAX_EXPERTS, experts)
    for holds in (k >= 1, k <= experts):
        _require(holds, "k must be from 1 to the number of experts, {}, not {}", experts, k)
    if (request.groups, request.top_groups) != (1, 1):
        _check_groups(experts, k, request.groups, request.top_groups)
    if bias is not None:
        _check_companion("bias", bias, logits, (experts,), floating=True)
    if given is not None:
        _check_companion("indices", given, logits, (*logits.shape[:-1], k))
    if device_n_rows is not None:
        _check_companion("n_rows", device_n_rows, logits, (1,) * getattr(device_n_rows, "ndim", 0))
    if request.n_rows is not None:
        rows = logits.numel() // experts
        for holds in (request.n_rows >= 0, request.n_rows <= rows):
            _require(holds, "n_rows must be from 0 to the number of rows, {}, not {}", rows, request.n_rows)


def readable(inputs: Inputs) -> Inputs:
    """The kernels find a row of logits by one stride, and take everything else contiguous."""
    logits, bias, given, device_n_rows = inputs
    problem = describe(logits, 1) if logits.ndim > 2 and logits.numel() else None
    has_one_row_stride = logits.ndim <= 2 or (problem is not None and 1 in (problem.outer, problem.inner))
    return (
        logits if has_one_row_stride else logits.contiguous(),
        None if bias is None else bias.contiguous(),
        None if given is None else arguments.dense_integers(given),
        None if device_n_rows is None else arguments.dense_integers(device_n_rows),
    )


def router_of(request: RouteRequest, logits: torch.Tensor) -> Router:
    groups = (1, 1) if request.top_groups == request.groups else (request.groups, request.top_groups)
    weight_dtype = None if request.weight_dtype == logits.dtype else request.weight_dtype
    return Router(logits.shape[-1], request.k, logits.dtype, request.scores, *groups, request.renormalize, weight_dtype)


def batch_of(request: RouteRequest, inputs: Inputs) -> Batch:
    logits, bias, given, device_n_rows = inputs
    return Batch(
        logits.reshape(-1, logits.shape[-1]),
        bias,
        None if given is None else given.reshape(-1, request.k),
        request.n_rows if device_n_rows is None else device_n_rows.reshape(()),
        request.scale,
    )


def _require(holds: Any, message: str, *values: Any) -> None:
    check_size(holds, lambda: message.format(*values), ValueError)


def _check_groups(experts: int, k: int, groups: int, top_groups: int) -> None:
    uneven = "groups must divide the {} experts evenly, and {} does not"
    _require(groups >= 1, uneven, experts, groups)
    _require(experts % groups == 0, uneven, experts, groups)
    _require(1 <= top_groups <= groups, "top_groups must be from 1 to groups, {}, not {}", groups, top_groups)
    candidates = top_groups * (experts // groups)
    _require(k <= candidates, "k is {}, but {} of {} groups hold {} experts", k, top_groups, groups, candidates)


def _check_companion(
    name: str, tensor: Any, logits: torch.Tensor, shape: tuple[int, ...], floating: bool = False
) -> None:
    arguments.check_companion(name, tensor, logits, floating)
    if tensor.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {tuple(tensor.shape)}")
