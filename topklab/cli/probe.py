"""Whether this install can compile and run a kernel, with the cause and the remedy if it cannot."""

import os
import tempfile
from pathlib import Path
from unittest import mock

import torch

from topklab.core.errors import CompileError
from topklab.runtime import nvrtc
from topklab.runtime.cubin import extra_for_installed_cuda, installed_cuda_major
from topklab.runtime.launcher import Launch

_SOURCE = nvrtc.CudaSource.of(Path(__file__).with_name("probe.cu"), "probe")
_THREADS = 32
_OLDEST_NVRTC = (12, 6)


def compile_failure(arch: str) -> str | None:
    """Why the kernel does not compile for an architecture and what to do, or None if it does. No cache is used."""
    try:
        _SOURCE.build(arch)
    except Exception as error:  # A broken install fails in many ways, and each of them is worth reporting.
        return f"{_cause(error)}. {_compiler_remedy()}"
    return None


def launch_failure() -> str | None:
    """Why the kernel does not run on the current GPU and what to do, or None if it does."""
    try:
        out = torch.zeros(_THREADS, dtype=torch.int32, device="cuda")
        # A launch compiles through the cache, and the user's own must gain no entry from this.
        with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, TOPKLAB_CACHE=cache):
            Launch(_SOURCE, "P", 1, _THREADS)(out.data_ptr())
        if out.tolist() != list(range(_THREADS)):
            raise RuntimeError("the kernel wrote wrong values")
    except Exception as error:
        remedy = f"Check with nvidia-smi that the GPU is free, and that its driver is for CUDA {installed_cuda_major()}"
        return f"{_cause(error)}. {_mismatch_remedy() or remedy}"
    return None


def _cause(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().rstrip('.')}"


def _compiler_remedy() -> str:
    try:
        if mismatch := _mismatch_remedy():
            return mismatch
        version = tuple(map(int, nvrtc.version().split(".")))
    except ImportError:
        return "Run `pip install --force-reinstall cuda-bindings`, with the version that torch asks for"
    except CompileError:
        return f"Run `pip install '.[{extra_for_installed_cuda('nvrtc')}]'` in a topklab checkout"
    if version < _OLDEST_NVRTC:
        return "Install a torch built for CUDA {}.{} or later".format(*_OLDEST_NVRTC)
    return "If NVRTC knows this GPU, the install is damaged: install topklab and NVRTC again"


def _mismatch_remedy() -> str | None:
    """Bindings of another CUDA version than torch's look for an NVRTC that torch did not bring."""
    bindings_major = installed_cuda_major()
    if torch.version.cuda is None:
        return None
    torch_major = int(torch.version.cuda.partition(".")[0])
    if torch_major == bindings_major:
        return None
    return (
        f"torch is built for CUDA {torch_major} but cuda-bindings for CUDA {bindings_major}: "
        f"run `pip install 'cuda-bindings=={torch_major}.*'`"
    )
