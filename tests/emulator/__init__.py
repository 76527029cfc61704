"""Runs the real .cu files on the CPU, through g++, so that their logic is tested where there is no GPU."""

import ctypes
import functools
import hashlib
import subprocess
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from topklab.api import runners
from topklab.api.topk import forget_plans
from topklab.core.files import replacing
from topklab.runtime import driver
from topklab.runtime.cache import cache_dir
from topklab.runtime.nvrtc import INCLUDE_DIR

HERE = Path(__file__).parent
ENTRY = """
#include "cuda.h"
#include "{path}"
extern "C" int emulate(void** arguments, unsigned grid, unsigned threads, unsigned shared, unsigned cluster) {{
  return emulator::launch({name}, arguments, grid, threads, shared, cluster);
}}
"""
FLAGS = "-std=c++20 -O1 -w -shared -fPIC -fno-strict-aliasing -fno-gnu-unique -U_FORTIFY_SOURCE -fcf-protection=none"


@functools.cache
def _library(source):
    own = "".join(path.read_text() for path in sorted(HERE.glob("**/*.*h")))
    path = cache_dir() / "emulator" / f"{hashlib.sha256((own + source.fingerprint()).encode()).hexdigest()}.so"
    if not path.exists():
        macros = [f"-D{name}={value}" for name, value in source.macros]
        with replacing(path) as draft:
            subprocess.run(
                ["g++", *FLAGS.split(), f"-I{HERE}", f"-I{INCLUDE_DIR}", *macros, "-xc++", "-", "-o", draft],
                input=ENTRY.format(path=source.path, name=source.label).encode(),
                check=True,
            )
    return ctypes.CDLL(path)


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
        mock.patch.object(
            runners, "runner_of", lambda problem, choice, _: choice.variant.prepare(problem, choice.plan)
        ),
    ):
        try:
            yield
        finally:
            forget_plans()
