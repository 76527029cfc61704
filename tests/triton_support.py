"""Triton kernels without a GPU: run them in the interpreter, or compile them for an architecture.

Inside either context, a named variant launches its kernels on CPU tensors, in place of its model.
"""

from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest import mock

import triton
from triton.backends.compiler import GPUTarget
from triton.runtime import jit

from tests.emulator import emulated
from topklab.lab.emulator import interpreter


@contextmanager
def interpreted():
    with interpreter.interpreted(), emulated():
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
