"""Triton kernels without a GPU: run them in the interpreter, or compile them for an architecture.

TRITON_INTERPRET is read when a kernel is decorated, so it would decide for the whole process, GPU tests included.
These contexts redirect ordinary kernels for a while instead, and leave Triton as they found it. Inside either one, a
named variant launches its kernels on CPU tensors, in place of its model.
"""

import functools
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest import mock

import numpy as np
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.runtime import interpreter, jit

from tests.emulator import emulated


@functools.cache
def _interpreted(function):
    return interpreter.InterpretedFunction(function)


_patch_language = interpreter._patch_lang


def _patch_whole_language(_):
    """Once per launch, and undone after it. Triton's own patches again in every nested call, and never undoes those."""
    scope = _patch_language(SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    scope.set_attr(tl.tensor, "__index__", lambda self: int(self.handle.data.item()))  # NumPy 2.4 refuses int([1])
    return scope


@contextmanager
def interpreted():
    """Inside, `kernel[grid](...)` runs in Triton's interpreter."""

    def run(kernel, *arguments, **options):
        with np.errstate(all="ignore"):
            return _interpreted(kernel.fn).run(*arguments, **options)

    def call(function, *arguments, **options):
        return _interpreted(function.fn).rewrite()(*arguments, **options)

    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(interpreter, "_patch_lang", _patch_whole_language))
        stack.enter_context(mock.patch.multiple(triton.JITFunction, run=run, __call__=call))
        stack.enter_context(emulated())
        yield


@contextmanager
def compiled_for(capability=90):
    """Inside, `kernel[grid](...)` compiles and runs nothing. Yields the list of compiled kernels (`.asm["cubin"]`)."""
    kernels, real_run = [], triton.JITFunction.run
    absent_gpu = SimpleNamespace(
        get_current_device=lambda: f"sm_{capability}",  # keys a kernel's in-memory cache, apart from any real GPU's
        get_current_stream=lambda device: None,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )

    def run(kernel, *arguments, **options):
        kernels.append(real_run(kernel, *arguments, **options | {"warmup": True}))
        return kernels[-1]

    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(jit, "driver", SimpleNamespace(active=absent_gpu)))
        stack.enter_context(mock.patch.object(triton.JITFunction, "run", run))
        stack.enter_context(emulated())
        yield kernels
