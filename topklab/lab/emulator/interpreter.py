"""Runs Triton kernels on CPU tensors, in Triton's interpreter.

TRITON_INTERPRET is read when a kernel is decorated, so it would decide for the whole process, calls on a GPU included.
`interpreted` redirects ordinary kernels for a while instead, and leaves Triton as it found it.
"""

import functools
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.runtime import interpreter

_patching = threading.RLock()


@functools.cache
def _interpreted(function: Any) -> Any:
    return interpreter.InterpretedFunction(function)


_patch_language = interpreter._patch_lang


def _patch_whole_language(_: Any) -> Any:
    """Once per launch, and undone after it. Triton's own patches again in every nested call, and never undoes those."""
    scope = _patch_language(SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    scope.set_attr(tl.tensor, "__index__", lambda self: int(self.handle.data.item()))  # NumPy 2.4 refuses int([1])
    scope.set_attr(libdevice, "exp", lambda x: tl.exp(x))
    scope.set_attr(libdevice, "fast_dividef", lambda x, y: tl.where(tl.abs(y) > 2.0**126, 0.0, x / y))
    scope.set_attr(interpreter.ReduceOps, "generic_reduce", _reduce_by_halves)
    scope.set_attr(interpreter.InterpreterBuilder, "binary_op", _binary_op)
    return scope


_untyped_binary_op = interpreter.InterpreterBuilder.binary_op


def _binary_op(self: Any, left: Any, right: Any, operator: Any) -> Any:
    """A comparison is boolean. The interpreter gives it its operands' type, and Triton 3.9's refuses that as a mask."""
    result = _untyped_binary_op(self, left, right, operator)
    return interpreter.TensorHandle(result.data, tl.int1) if result.data.dtype == bool else result


_reduce_by_elements = interpreter.ReduceOps.generic_reduce


def _reduce_by_halves(self: Any, operands: Any) -> Any:
    """A reduction with its own combiner, on whole arrays. Triton's calls the combiner once per element."""
    if self.axis is None or len(operands[0].shape) == 1:
        return _reduce_by_elements(self, operands)
    while (size := operands[0].handle.data.shape[self.axis]) > 1:
        halves = [
            self.to_tensor(t.handle.data.take(range(first, size, 2), self.axis), t.dtype)
            for first in (0, 1)
            for t in operands
        ]
        combined = self.combine_fn(*halves)
        operands = combined if isinstance(combined, tuple) else (combined,)
    return [t if self.keep_dims else self.to_tensor(t.handle.data.squeeze(self.axis), t.dtype) for t in operands]


@contextmanager
def interpreted() -> Iterator[None]:
    """Inside, `kernel[grid](...)` runs in Triton's interpreter."""
    with _patching, _patches():
        yield


@functools.cache
def interpret_from_now_on() -> ExitStack:
    """For a process that has no GPU. Unlike TRITON_INTERPRET, it also serves kernels that are defined already."""
    return _patches()


def _patches() -> ExitStack:
    """Apply the patches. Closing the result undoes them."""

    def run(kernel: Any, *arguments: Any, **options: Any) -> Any:
        with np.errstate(all="ignore"):
            return _interpreted(kernel.fn).run(*arguments, **options)

    def call(function: Any, *arguments: Any, **options: Any) -> Any:
        return _interpreted(function.fn).rewrite()(*arguments, **options)

    patches = ExitStack()
    patches.enter_context(mock.patch.object(interpreter, "_patch_lang", _patch_whole_language))
    patches.enter_context(mock.patch.multiple(triton.JITFunction, run=run, __call__=call))
    return patches
