"""Running topk on tensors that have memory. Plain eager calls come straight here, and the operator ends here."""

import functools
import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from topklab.calls import arguments
from topklab.core.problem import VECTOR_BYTES, address
from topklab.dispatch.registry import lookup
from topklab.kernels.one_launch import OneLaunch
from topklab.kernels.variant import Runner, Tensors
from topklab.ops.topk import runners

Pair = tuple[torch.Tensor, torch.Tensor]


class _Call(NamedTuple):
    shape: tuple[int, ...]  # of the outputs
    new_output: Callable[[torch.dtype], torch.Tensor]
    run: Runner


# Checking and planning take far longer than a launch, so they are done once per kind of call.
_calls: dict[tuple[Any, ...], _Call] = {}
_MOST_CALLS = 8192


def select(
    x: torch.Tensor,
    k: int,
    dim: int,
    largest: bool,
    sorted: bool,
    lengths: torch.Tensor | None,
    index_dtype: torch.dtype,
    variant: str | None,
    plan: Any = None,
    out: Pair | None = None,
) -> Pair:
    """topk without derivatives, of a dense tensor. The types of k, dim, largest and sorted are checked already."""
    gpu = x.get_device()
    if gpu >= 0 and gpu != torch._C._cuda_getDevice():
        with torch.cuda.device(gpu):
            return select(x, k, dim, largest, sorted, lengths, index_dtype, variant, plan, out)
    lengths_dtype = None
    if lengths is not None:
        lengths = arguments.as_lengths(lengths, x, arguments.as_dim(x, dim))
        lengths_dtype = lengths.dtype
    sorted = sorted or torch._C._get_deterministic_algorithms()  # the sorted order is a repeatable one
    dtype, first, options = x.dtype, address(x), (k, dim, largest, sorted, index_dtype, lengths_dtype, variant, plan)
    kind = (x.shape, x.stride(), dtype, gpu, first % VECTOR_BYTES, options)
    call = _calls.get(kind)
    if call is None:
        if len(_calls) >= _MOST_CALLS:
            _calls.clear()
        call = _calls[kind] = _plan_call(x, *options)
    if out is not None:
        return _run_into(out, call, x, lengths)
    _, new_output, run = call
    values, indices = new_output(dtype), new_output(index_dtype)
    if type(run) is OneLaunch and lengths is None:
        run.start(first, values.data_ptr(), indices.data_ptr(), 0)
    else:
        run(Tensors(x, values, indices, lengths))
    return values, indices


def forget_plans() -> None:
    """Make every later call plan anew."""
    _calls.clear()


def store(target: torch.Tensor, result: torch.Tensor) -> None:
    """Copy a result into its `out=` tensor, resized as torch would."""
    if target.shape != result.shape:
        if target.numel():
            warnings.warn(
                f"an output of shape {tuple(target.shape)} was resized to {tuple(result.shape)}", stacklevel=2
            )
        target.resize_(result.shape)
    target.copy_(result)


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
    new_output = _allocator(shape, x.is_cuda)
    if 0 in shape:
        return _Call(shape, new_output, lambda tensors: None)
    if x.ndim == 0:  # as in torch, a 0-dim result holds the element even for k=0
        x, k = x.view(1), 1
    run = runners.prepare(x, k, dim, largest, sorted, index_dtype, lengths_dtype, variant, plan)
    return _Call(shape, new_output, run)


def _allocator(shape: tuple[int, ...], on_gpu: bool) -> Callable[[torch.dtype], torch.Tensor]:
    """Dense tensors, on the current GPU or the CPU. Inductor's entry to the allocator skips the dispatcher."""
    entries: Any = torch._C._dynamo.guards
    strides = tuple(math.prod(max(size, 1) for size in shape[d + 1 :]) for d in range(len(shape)))
    return functools.partial(entries._empty_strided_cuda if on_gpu else entries._empty_strided_cpu, shape, strides)


def _run_into(out: Pair, call: _Call, x: torch.Tensor, lengths: torch.Tensor | None) -> Pair:
    """Kernels write straight into an output that is dense, aligned and apart from the inputs; else it gets a copy."""
    inputs = [_span(t) for t in (x, lengths) if t is not None]
    values, indices = (t if _is_ready(t, call.shape, inputs) else call.new_output(t.dtype) for t in out)
    call.run(Tensors(x, values, indices, lengths))
    for target, result in zip(out, (values, indices), strict=True):
        if target is result:
            torch.autograd.graph.increment_version(target)
        else:
            store(target, result)
    return out[0], out[1]


def _is_ready(target: torch.Tensor, shape: tuple[int, ...], inputs: list[range]) -> bool:
    if target.shape != shape or not target.is_contiguous() or target.is_neg():
        return False
    start = target.data_ptr()  # which also gives a copy-on-write tensor its own memory
    stop = start + target.nbytes
    return start % VECTOR_BYTES == 0 and all(stop <= span.start or span.stop <= start for span in inputs)


def _span(t: torch.Tensor) -> range:
    """From t's first byte to the end of its storage. Tensors made from arrays can overlap without sharing a storage."""
    return range(start := address(t), start + t.untyped_storage().nbytes() - t.storage_offset() * t.itemsize)
