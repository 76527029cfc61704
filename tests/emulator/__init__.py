"""Runs the real .cu files on the CPU, through g++, so that their logic is tested where there is no GPU."""

import ctypes
import functools
import hashlib
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from topklab.calls import eager
from topklab.calls.cache import forget_plans
from topklab.core.files import replacing
from topklab.runtime import driver
from topklab.runtime.cache import cache_dir
from topklab.runtime.nvrtc import INCLUDE_DIR

HERE = Path(__file__).parent
ENTRY = """
#include "cuda.h"
{kernel}
extern "C" int emulate(void** arguments, unsigned grid, unsigned threads, unsigned shared, unsigned cluster) {{
  return emulator::launch({name}, arguments, grid, threads, shared, cluster);
}}
"""
FLAGS = "-std=c++20 -O1 -w -fPIC -fno-strict-aliasing -fno-gnu-unique -U_FORTIFY_SOURCE -fcf-protection=none"
# No macro can give this declaration of dynamic shared memory a meaning in C++, so it is rewritten.
EXTERN_SHARED = re.compile(r"extern __shared__ (\w+) (\w+)\[\];")
EMULATED_SHARED = r"\1* \2 = (\1*)emulator::self->block->shared;"


def _build(path, *arguments, text=""):
    if not path.exists():
        with replacing(path) as draft:
            subprocess.run(["g++", *FLAGS.split(), *arguments, "-o", draft], input=text.encode(), check=True)
    return path


@functools.cache
def _folder():
    """Holds this emulator's libraries, and its precompiled header, which is most of their compile time."""
    own = "".join(path.read_text() for path in sorted([*HERE.glob("**/*.*h"), *HERE.glob("cuda/*")]))
    folder = cache_dir() / "emulator" / hashlib.sha256(own.encode()).hexdigest()[:16]
    return _build(folder / "cuda.h.gch", "-xc++-header", HERE / "cuda.h").parent


def options_for(source):
    return [*(f"-I{folder}" for folder in (_folder(), HERE, INCLUDE_DIR)), *(f"-D{m}={v}" for m, v in source.macros)]


@functools.cache
def _library(source):
    path = _folder() / f"{hashlib.sha256(source.fingerprint().encode()).hexdigest()}.so"
    text, rewritten = EXTERN_SHARED.subn(EMULATED_SHARED, source.path.read_text("utf-8-sig"))
    entry = ENTRY.format(kernel=text if rewritten else f'#include "{source.path}"', name=source.label)
    return ctypes.CDLL(_build(path, "-shared", *options_for(source), "-xc++", "-", text=entry))


def _bind(source, grid, threads, shared_bytes, cluster, early):
    assert 0 < grid < 2**31 and grid % cluster == 0 and threads % 32 == 0 and 0 < threads <= 1024

    def start(parameters):
        outcome = _library(source).emulate(ctypes.c_void_p(parameters), grid, threads, shared_bytes, cluster)
        assert not outcome, f"{source.label}: {['', 'deadlock', 'wrote past its shared memory'][outcome]}"

    return start


@contextmanager
def emulated():
    """Inside, a named variant runs its CUDA C++ kernels on CPU tensors, in place of its model."""
    forget_plans()
    with (
        mock.patch.object(driver, "bind", _bind),
        mock.patch.object(eager, "program_for", lambda planned, x: planned.program),
    ):
        try:
            yield
        finally:
            forget_plans()
