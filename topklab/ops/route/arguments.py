"""Checks of topklab.route's arguments."""

import numbers
from typing import Any

import torch

from topklab.calls import arguments
from topklab.core.keys import DTYPES
from topklab.ops.route.layer import SCORES, Batch, Router

_MOST_EXPERTS = 2**30  # the kernels count columns, padding included, in int32


def as_router(logits: Any, k: Any, scores: Any, groups: Any, top_groups: Any, renormalize: Any) -> Router:
    arguments.check_input(logits)
    arguments.check_device(logits, meta=True)
    if not logits.is_floating_point():
        raise TypeError(f"logits must be floating point, not {logits.dtype}")
    if logits.ndim == 0:
        raise ValueError("logits needs a last dimension, with one entry per expert")
    experts, k = logits.shape[-1], arguments.as_int("k", k)
    if experts > _MOST_EXPERTS:
        raise ValueError(f"route takes at most {_MOST_EXPERTS} experts, not {experts}")
    if not 1 <= k <= experts:
        raise ValueError(f"k must be from 1 to the number of experts, {experts}, not {k}")
    if not isinstance(scores, str) or scores not in SCORES:
        raise ValueError(f"scores must be one of {', '.join(map(repr, SCORES))}, not {scores!r}")
    if not isinstance(renormalize, bool):
        raise TypeError(f"renormalize must be a bool, not {renormalize!r}")
    return Router(experts, k, logits.dtype, scores, *_as_groups(experts, k, groups, top_groups), renormalize)


def _as_groups(experts: int, k: int, groups: Any, top_groups: Any) -> tuple[int, int]:
    if groups is None and top_groups is None:
        return 1, 1
    if groups is None or top_groups is None:
        raise ValueError("groups and top_groups go together: give both or neither")
    groups, top_groups = arguments.as_int("groups", groups), arguments.as_int("top_groups", top_groups)
    if groups < 1 or experts % groups:
        raise ValueError(f"groups must divide the {experts} experts evenly, and {groups} does not")
    if not 1 <= top_groups <= groups:
        raise ValueError(f"top_groups must be from 1 to groups, {groups}, not {top_groups}")
    if k > top_groups * (experts // groups):
        raise ValueError(f"k is {k}, but {top_groups} of {groups} groups hold {top_groups * experts // groups} experts")
    return (1, 1) if top_groups == groups else (groups, top_groups)


def as_batch(router: Router, logits: torch.Tensor, bias: Any, indices: Any, n_rows: Any, scale: Any) -> Batch:
    if isinstance(scale, bool) or not isinstance(scale, numbers.Real):
        raise TypeError(f"scale must be a number, not {type(scale).__name__}")
    rows = (logits if logits.ndim == 2 else logits.reshape(-1, router.experts)).resolve_neg()
    if bias is not None:
        bias = _as_dense("bias", bias, logits, (router.experts,), floating=True)
    if indices is not None:
        indices = _as_dense("indices", indices, logits, (*logits.shape[:-1], router.k)).view(-1, router.k)
    if isinstance(n_rows, torch.Tensor):
        n_rows = _as_dense("n_rows", n_rows.squeeze(), logits, ())
    elif n_rows is not None and not 0 <= (n_rows := arguments.as_int("n_rows", n_rows)) <= rows.shape[0]:
        raise ValueError(f"n_rows must be from 0 to the number of rows, {len(rows)}, not {n_rows}")
    return Batch(rows, bias, indices, n_rows, float(scale))


def _as_dense(name: str, t: Any, logits: torch.Tensor, shape: tuple[int, ...], floating: bool = False) -> torch.Tensor:
    if not isinstance(t, torch.Tensor) or t.dtype not in DTYPES or t.is_floating_point() != floating:
        kind = "a floating-point" if floating else "an integer"
        raise TypeError(f"{name} must be {kind} tensor, not {getattr(t, 'dtype', type(t).__name__)}")
    if t.device != logits.device:
        raise RuntimeError(f"{name} is on {t.device} and logits on {logits.device}; they must be on one device")
    if t.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {tuple(t.shape)}")
    return (t if floating or t.dtype in arguments.INDEX_DTYPES else t.int()).resolve_neg().contiguous()
