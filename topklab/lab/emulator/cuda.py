"""Runs a .cu file on the CPU. g++ compiles it against the headers in include/, which make each thread a fiber."""

import ctypes
import functools
import hashlib
import json
import re
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from topklab.core.errors import CompileError, UnsupportedError
from topklab.core.files import replacing
from topklab.runtime.cache import cache_dir
from topklab.runtime.cubin import Files
from topklab.runtime.nvrtc import INCLUDE_DIR, CudaSource

_HEADERS = Path(__file__).parent / "include"
_HARDWARE_HEADER = "topklab/hardware.cuh"  # It is written in PTX, so the emulator has a version of its own.

_ENTRY = """
#include "cuda.h"
#include "{kernel_file}"
extern "C" int emulate(void** arguments, unsigned grid, unsigned threads, unsigned shared, unsigned cluster) {{
  const int outcome = emulator::launch({name}, arguments, grid, threads, shared, cluster);
  fflush(stdout);  // A kernel's printf would otherwise show only when Python ends.
  return outcome;
}}
"""
# The last two flags allow a longjmp from one fiber's stack to another's.
FLAGS = "-std=c++20 -O1 -w -fPIC -fno-strict-aliasing -fno-gnu-unique -U_FORTIFY_SOURCE -fcf-protection=none"
_MAX_ERRORS = 5

# No macro can give this declaration of dynamic shared memory a meaning in C++, so it is rewritten.
_EXTERN_SHARED = re.compile(r"extern +__shared__ +(?:__align__\(\w+\) +)?([\w: ]+?) +(\w+)\[\];")
_EMULATED_SHARED = r"\1* \2 = (\1*)emulator::self->block->shared;"

# By the value of `Outcome` in threads.h.
_FAULTS = (None, "deadlock: some threads wait at a barrier that others never reach", "wrote past its shared memory")

_WARP = 32
_MAX_THREADS_PER_BLOCK = 1024
_running = threading.Lock()  # A library keeps its fibers in static variables.


class KernelFault(RuntimeError):
    """An emulated kernel did something that would hang a GPU or corrupt its memory."""


def bind(source: Any, grid: int, threads: int, shared_bytes: int, cluster: int, early: bool) -> Callable[[int], None]:
    """As `runtime.driver.bind`, for tensors on the CPU. The kernel has ended when the result returns."""
    if not (
        0 < grid < 2**31 and grid % cluster == 0 and threads % _WARP == 0 and 0 < threads <= _MAX_THREADS_PER_BLOCK
    ):
        raise KernelFault(f"{source.label}: cannot launch {grid} blocks of {threads} threads in clusters of {cluster}")

    def start(parameters: int) -> None:
        library = library_of(source)
        with _running:
            outcome = library.emulate(ctypes.c_void_p(parameters), grid, threads, shared_bytes, cluster)
        if outcome:
            raise KernelFault(f"{source.label}: {_FAULTS[outcome]}")

    return start


def options_for(source: CudaSource) -> list[str]:
    folders = (_library_folder(), _HEADERS, INCLUDE_DIR)
    return [*(f"-I{folder}" for folder in folders), *(f"-D{macro}={value}" for macro, value in source.macros)]


@functools.cache
def library_of(source: CudaSource) -> ctypes.CDLL:
    """The kernel as a shared library, from the kernel cache if it is there."""
    files = source.read()
    _check_hardware_header(source, files)
    path = _library_folder() / f"{hashlib.sha256(source.fingerprint(files).encode()).hexdigest()}.so"
    if not path.exists():
        with tempfile.TemporaryDirectory() as folder:
            entry = _ENTRY.format(kernel_file=_write_copies(source, files, Path(folder)), name=source.label)
            _build(path, source.label, "-shared", *options_for(source), "-xc++", "-", text=entry)
    return ctypes.CDLL(str(path))


def _is_hardware_header(path: Path) -> bool:
    return path.as_posix().endswith(f"/{_HARDWARE_HEADER}")


def _check_hardware_header(source: CudaSource, files: Files) -> None:
    installed = (INCLUDE_DIR / _HARDWARE_HEADER).read_text("utf-8")
    for path, text in files.items():
        if _is_hardware_header(path) and text != installed:
            raise UnsupportedError(
                f"{path} differs from the installed header. The emulator cannot run PTX and has its own version of "
                f"that header, so it would ignore the change. Run {source.label} on a GPU"
            )


def _write_copies(source: CudaSource, files: Files, folder: Path) -> Path:
    """Write the files for g++ to read, and return the place of the .cu file. Errors still name the originals."""
    copies = {path: folder / f"{number}.h" for number, path in enumerate(files)}
    for path, text in files.items():
        shown = path
        if _is_hardware_header(path):
            shown = _HEADERS / _HARDWARE_HEADER
            text = shown.read_text("utf-8")
        text = _EXTERN_SHARED.sub(_EMULATED_SHARED, source.with_includes_at(text, path, copies))
        copies[path].write_text(f"#line 1 {json.dumps(str(shown), ensure_ascii=False)}\n{text}", "utf-8")
    return next(iter(copies.values()))


@functools.cache
def _library_folder() -> Path:
    """Holds this emulator's libraries, and its precompiled header, which is most of their compile time."""
    own = "".join(path.read_text("utf-8") for path in sorted(_HEADERS.rglob("*")) if path.is_file())
    folder = cache_dir() / "emulator" / hashlib.sha256(own.encode()).hexdigest()[:16]
    if not (folder / "cuda.h.gch").exists():
        _build(folder / "cuda.h.gch", "cuda.h", "-xc++-header", str(_HEADERS / "cuda.h"))
    return folder


def _build(path: Path, label: str, *arguments: str, text: str = "") -> None:
    if shutil.which("g++") is None:
        raise CompileError("without a GPU, CUDA C++ runs in the emulator, which needs g++ 12 or later on the PATH")
    with replacing(path) as draft:
        command = ["g++", *FLAGS.split(), f"-fmax-errors={_MAX_ERRORS}", *arguments, "-o", str(draft)]
        done = subprocess.run(command, input=text.encode(), capture_output=True)
        if done.returncode:
            raise CompileError(f"{label} did not compile for the emulator:\n{_errors_in(done.stderr)}")


def _errors_in(log: bytes) -> str:
    """g++'s log without its chains of includes, which name the temporary copies."""
    lines = log.decode(errors="replace").splitlines()
    return "\n".join(line for line in lines if not re.match(r"(In file included| +) from ", line))
