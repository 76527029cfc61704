"""topklab.topk."""

import warnings
from typing import Any, NamedTuple

import torch

from topklab.api import arguments, runners
from topklab.api.gradient import Selected
from topklab.core.problem import VECTOR_BYTES, address
from topklab.dispatch.registry import lookup
from topklab.kernels.variant import Runner, Tensors


class _Call(NamedTuple):
    shape: tuple[int, ...]  # of the outputs
    run: Runner


# Checking and planning take far longer than a launch, so they are done once per kind of call.
_calls: dict[tuple[Any, ...], _Call] = {}
_MOST_CALLS = 8192


def topk(
    x: torch.Tensor,
    k: int,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
    *,
    out: tuple[torch.Tensor, torch.Tensor] | None = None,
    variant: str | None = None,
    plan: Any = None,
    lengths: torch.Tensor | None = None,
    index_dtype: torch.dtype = torch.int64,
) -> torch.return_types.topk:
    """The first k entries of a stable sort of x along `dim`, as (values, indices).

    NaN of either sign ranks above +inf, the two zeros tie, and ties go to the lower index in both directions.

    Args:
        sorted: if False, the same winners come in any order.
        out: a (values, indices) pair to write into; resized if need be.
        variant: a name from `topklab.variants()`. On a CPU tensor its model runs.
        plan: a plan from `topklab.explain`, edited or not.
        lengths: one integer per row, on x's device: only that many elements of the row count. Slots that a short
            row cannot fill come last, with index -1 and the worst value of the dtype.
        index_dtype: torch.int64 or torch.int32.
    """
    arguments.check_input(x)
    if x.is_cuda and x.get_device() != torch._C._cuda_getDevice():
        with torch.cuda.device(x.device):
            return topk(
                x,
                k,
                dim,
                largest,
                sorted,
                out=out,
                variant=variant,
                plan=plan,
                lengths=lengths,
                index_dtype=index_dtype,
            )
    # 2.0 and True hash as 2 and 1, so only exact types may skip the checks on a known call.
    if not (type(k) is type(dim) is int and type(largest) is type(sorted) is bool):
        k, dim = arguments.check_call(x, k, dim, largest, sorted, index_dtype)
    x = x.resolve_neg() if x.is_neg() else x
    lengths_dtype = None
    if lengths is not None:
        lengths = arguments.as_lengths(lengths, x, arguments.as_dim(x, dim))
        lengths_dtype = lengths.dtype
    sorted = sorted or torch._C._get_deterministic_algorithms()  # the sorted order is a repeatable one
    options = (k, dim, largest, sorted, index_dtype, lengths_dtype, variant, plan)
    kind = (x.shape, x.stride(), x.dtype, x.device, address(x) % VECTOR_BYTES, options)
    call = _calls.get(kind)
    if call is None:
        if len(_calls) >= _MOST_CALLS:
            _calls.clear()
        call = _calls[kind] = _plan_call(x, *options)

    if out is not None:
        arguments.check_out(out, x, index_dtype)
        return _run_into(out, call, x, lengths)
    values, indices = x.new_empty(call.shape), x.new_empty(call.shape, dtype=index_dtype)
    call.run(Tensors(x, values, indices, lengths))
    if x.requires_grad and torch.is_grad_enabled():
        values = Selected.apply(x, dim, values, indices)
    return torch.return_types.topk((values, indices))


def forget_plans() -> None:
    """Make every later call plan anew."""
    _calls.clear()


def _plan_call(
    x: torch.Tensor,
    k: int,
    dim: int,
    largest: bool,
    sorted: bool,
    index_dtype: torch.dtype,
    lengths_dtype: torch.dtype | None,
    variant: str | None,
    plan: Any,
) -> _Call:
    k, dim = arguments.check_call(x, k, dim, largest, sorted, index_dtype)
    arguments.check_device(x)
    if variant is not None:
        lookup(variant)
    shape = tuple(k if d == dim else size for d, size in enumerate(x.shape))
    if 0 in shape:
        return _Call(shape, lambda tensors: None)
    if x.ndim == 0:  # as in torch, a 0-dim result holds the element even for k=0
        x, k = x.view(1), 1
    return _Call(shape, runners.prepare(x, k, dim, largest, sorted, index_dtype, lengths_dtype, variant, plan))


def _run_into(
    out: tuple[torch.Tensor, torch.Tensor], call: _Call, x: torch.Tensor, lengths: torch.Tensor | None
) -> torch.return_types.topk:
    """Kernels write straight into an output that is dense, aligned and apart from the inputs; else it gets a copy."""
    inputs = [torch._C._data_address(t) for t in (x, lengths) if t is not None]  # type: ignore[attr-defined]
    values, indices = (
        t
        if t.shape == call.shape
        and t.is_contiguous()
        and t.data_ptr() % VECTOR_BYTES == 0
        and t.untyped_storage().data_ptr() not in inputs
        else t.new_empty(call.shape)
        for t in out
    )
    call.run(Tensors(x, values, indices, lengths))
    for target, result in zip(out, (values, indices), strict=True):
        if target is result:
            torch.autograd.graph.increment_version(target)
            continue
        if target.shape != call.shape:
            if target.numel():
                warnings.warn(f"an output of shape {tuple(target.shape)} was resized to {call.shape}", stacklevel=3)
            target.resize_(call.shape)
        target.copy_(result)
    return torch.return_types.topk((out[0], out[1]))
