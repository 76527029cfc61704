"""The `out=` argument. It has a tensor for each output that the call asks for, and None for the others."""

import warnings
from collections.abc import Callable
from typing import Any

import torch

from topklab.calls import arguments
from topklab.calls.operator import Inputs, Operator, Output, Outputs
from topklab.core.problem import VECTOR_BYTES, address


def check(operator: Operator[Any], out: Outputs, outputs: Outputs, x: torch.Tensor) -> None:
    """`outputs` are the results or their descriptions. Only their dtypes are read."""
    for name, target, output in zip(operator.output_names, out, outputs, strict=True):
        if target is None:
            continue
        if not isinstance(target, torch.Tensor):
            raise TypeError(f"out must be a tensor for the {name}, not {type(target).__name__}")
        if (target.dtype, target.device) != (output.dtype, x.device):
            raise RuntimeError(
                f"out must be {output.dtype} on {x.device} for the {name}, not {target.dtype} on {target.device}"
            )


def check_no_gradient(out: Outputs, x_is_differentiated: bool) -> None:
    if x_is_differentiated or (torch.is_grad_enabled() and getattr(out[0], "requires_grad", False)):
        raise RuntimeError("out= does not support automatic differentiation, but an argument requires grad")


def direct_or_new(
    out: Outputs,
    outputs: tuple[Output | None, ...],
    allocators: tuple[Callable[[], torch.Tensor] | None, ...],
    inputs: Inputs,
) -> tuple[Any, ...]:
    """The tensors for the kernels to write: each of `out` that they can write directly, and else a new one."""
    read = [_span(tensor) for tensor in inputs if isinstance(tensor, torch.Tensor)]
    return tuple(
        target if output and _is_directly_writable(target, output, read) else allocate and allocate()
        for target, output, allocate in zip(out, outputs, allocators, strict=True)
    )


def store(out: Outputs, results: Outputs) -> Outputs:
    """Put the results into `out`, resized as torch would."""
    for target, result in zip(out, results, strict=True):
        if target is None:
            continue
        if target is result:  # A kernel wrote it, which autograd cannot see.
            torch.autograd.graph.increment_version(target)
            continue
        if not torch.compiler.is_dynamo_compiling():
            arguments.check_not_freed(target)
        if target.shape != result.shape:
            if target.numel():
                message = f"an output of shape {tuple(target.shape)} was resized to {tuple(result.shape)}"
                warnings.warn(message, stacklevel=2)
            target.resize_(result.shape)
        target.copy_(result)
    return out


def _is_directly_writable(target: torch.Tensor, output: Output, read: list[range]) -> bool:
    """Kernels write dense, aligned outputs, and may still be reading the inputs while they do."""
    if target.shape != output.shape or not target.is_contiguous():
        return False
    start = target.data_ptr()  # This also gives a copy-on-write tensor memory of its own.
    stop = start + target.nbytes
    return start % VECTOR_BYTES == 0 and all(stop <= span.start or span.stop <= start for span in read)


def _span(x: torch.Tensor) -> range:
    """From x's first byte to the end of its storage. Tensors made from arrays can overlap without sharing a storage."""
    start = address(x)
    return range(start, start + x.untyped_storage().nbytes() - x.storage_offset() * x.itemsize)
