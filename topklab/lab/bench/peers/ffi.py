"""Peers whose launchers are called through TVM's FFI, and exporting a CuTe DSL kernel as such a library.

The CuTe DSL is needed only to build. An exported library holds the cubin, the peer's own launcher and the DSL's static
runtime. To run, it needs the CUDA runtime that torch has loaded, and TVM's FFI, which goes into the cache with it.
"""

import functools
import hashlib
import json
import os
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import topklab
from topklab.core.errors import CompileError
from topklab.lab.bench.peers import native, wheels
from topklab.runtime.cache import cache_dir

WHEEL = "apache-tvm-ffi"
LINK_FLAGS = ("-cudart=shared", "-Ltvm_ffi/lib", "-ltvm_ffi")  # relative to the unpacked wheel
_ONLY_TO_BUILD = ("include", "3rdparty", "src", "cython", "share", "*.pyi")


def runtime(python: str = wheels.THIS_PYTHON) -> wheels.Carried:
    """TVM's FFI, for the version of Python that will measure."""
    return wheels.Carried(WHEEL, ("tvm_ffi", "apache_tvm_ffi-*"), _ONLY_TO_BUILD, python)


@functools.cache
def load(path: Path, peer: str, arch: str) -> Any:
    """The library's functions, by name. They take torch tensors, and launch on torch's current stream."""
    return runtime().imported("tvm_ffi", peer, arch).load_module(str(path))


@dataclass(frozen=True)
class Export:
    """One specialisation of a CuTe DSL kernel. Finding it in the cache needs neither the DSL nor the peer's wheel."""

    compiler: str  # a function in exporter.py
    arguments: str  # that function's, as JSON
    origin: str  # the package and version that the kernel comes from
    arch: str

    @classmethod
    def of(cls, compiler: str, arguments: list[Any], origin: str, arch: str) -> "Export":
        return cls(compiler, json.dumps(arguments, sort_keys=True), origin, arch)

    @property
    def symbol(self) -> str:
        key = hashlib.sha256(repr((self.arguments, self.origin, wheels.requirement(WHEEL))).encode()).hexdigest()
        return f"{self.compiler}_{key[:32]}"

    @property
    def path(self) -> Path:
        return cache_dir() / self.arch / f"{self.symbol}.so"

    def function(self, peer: str) -> Any:
        return load(self.path, peer, self.arch)[self.symbol]


def export(exports: Iterable[Export], python: str, built_from: Iterable[str] = ()) -> list[Path]:
    """Put these kernels, which are all for one architecture, into the cache, with the FFI for that version of Python.

    They are compiled in a process of their own. The DSL reads its target from the environment when it is imported, and
    quack patches the DSL's classes, which would change how topklab's own kernels compile.
    """
    wanted = list(dict.fromkeys(exports))
    if missing := [one for one in wanted if not one.path.exists()]:
        native.need_nvcc(missing[0].arch)
        ffi_folder = wheels.unpacked(WHEEL, python=wheels.THIS_PYTHON)
        folders = (Path(topklab.__file__).parents[1], ffi_folder, wheels.unpacked(*built_from))
        environment = os.environ | {
            "CUTE_DSL_ARCH": native.with_features(missing[0].arch),
            "PYTHONPATH": os.pathsep.join(map(str, folders)),
        }
        jobs = [[one.compiler, json.loads(one.arguments), one.symbol, str(one.path.absolute())] for one in missing]
        command = [sys.executable, "-m", "topklab.lab.bench.peers.exporter", json.dumps(jobs)]
        done = subprocess.run(command, capture_output=True, text=True, env=environment, cwd=ffi_folder)
        if done.returncode:
            raise CompileError(f"the kernels of {missing[0].origin} could not be built:\n{done.stderr[-2000:]}")
    return [*(one.path for one in wanted), runtime(python).fetch()] if wanted else []
