"""topklab info."""

import contextlib
import importlib.metadata
import importlib.util
import platform
import shutil

import torch
import typer

import topklab
from topklab.cli import probe
from topklab.core.device import H100
from topklab.core.errors import CompileError
from topklab.runtime import nvrtc
from topklab.runtime.cache import cache_dir
from topklab.runtime.cubin import extra_for_installed_cuda
from topklab.runtime.devices import device_of

_OLDEST = (8, 0)
# The module to look for, the extra that brings it, and what needs it.
_OPTIONAL = {
    "Triton": (
        "triton",
        "triton",
        "parts of route, topklab.tiles, and the variants streaming, looped, persistent, cooperative",
    ),
    "CuTe DSL": ("cutlass", "cute", "compiling the variants register, radix and radix_deterministic"),
    "CuPy": ("cupy", "cupy", "the atomic cascade as published"),
    "pandas": ("pandas", "measure", "topklab measure, topklab.bench"),
    "papermill": ("papermill", "report", "topklab report"),
}


def info() -> None:
    """Show the GPUs, the back ends and the kernel cache, try a small kernel, and say how to mend what is missing."""
    lines = [
        ("topklab", f"{topklab.__version__}, on Python {platform.python_version()} and torch {torch.__version__}"),
        *_gpus(),
        ("Bindings", _bindings()),
        ("NVRTC", _nvrtc()),
        *_trials(),
        *_optional(),
        ("nvcc", shutil.which("nvcc") or "missing; only building the peers needs it: install the CUDA toolkit"),
        ("Cache", _cache()),
        ("Headers", topklab.include_dir()),
    ]
    for name, text in lines:
        typer.echo(f"{name:<10} {text}")


def _gpus() -> list[tuple[str, str]]:
    if not torch.cuda.is_available():
        why = "torch finds no device or driver" if torch.version.cuda else "this torch is built without CUDA"
        return [("GPU", f"none: {why}. CPU tensors work")]
    lines = []
    for index in range(torch.cuda.device_count()):
        try:
            gpu = device_of(torch.device("cuda", index))
        except (ImportError, RuntimeError) as error:  # The lines that follow say what to do about it.
            lines.append((f"GPU {index}", f"cannot be queried: {error}"))
            continue
        text = f"{gpu.name}, {gpu.arch}, {gpu.sms} SMs, {gpu.shared_per_block >> 10} KiB of shared memory a block"
        supported = gpu.vendor == "cuda" and gpu.capability >= _OLDEST
        lines.append((f"GPU {index}", text if supported else f"{text}; the kernels need an NVIDIA GPU from sm_80 on"))
    return lines


def _bindings() -> str:
    try:
        return f"cuda-bindings {importlib.metadata.version('cuda-bindings')}"
    except importlib.metadata.PackageNotFoundError:
        return "cuda-bindings is missing"


def _nvrtc() -> str:
    try:
        return nvrtc.version()
    except (CompileError, ImportError):
        return "cannot be loaded"


def _trials() -> list[tuple[str, str]]:
    """Compile a small kernel, and run it if there is a GPU. Without one, it is compiled for an H100."""
    has_gpu = torch.cuda.is_available()
    arch = "sm_{}{}".format(*torch.cuda.get_device_capability()) if has_gpu else H100.arch
    if failure := probe.compile_failure(arch):
        return [("Compiling", f"FAILED for {arch}. {failure}")]
    lines = [("Compiling", f"works: a small kernel compiled for {arch}")]
    if has_gpu:
        failure = probe.launch_failure()
        success = f"works: it ran on GPU {torch.cuda.current_device()}"
        lines.append(("Launching", f"FAILED. {failure}" if failure else success))
    return lines


def _optional() -> list[tuple[str, str]]:
    """Nothing is imported: some of these take seconds."""
    packages = importlib.metadata.packages_distributions()
    lines = []
    for name, (module, extra, purpose) in _OPTIONAL.items():
        if importlib.util.find_spec(module) is None:
            lines.append((name, _missing(extra, purpose)))
        else:
            lines.append((name, importlib.metadata.version(packages[module][0]) if module in packages else "installed"))
    return lines


def _missing(extra: str, purpose: str) -> str:
    if extra == "cupy":
        with contextlib.suppress(ImportError):  # Without cuda-bindings, the version of CUDA is not known.
            extra = extra_for_installed_cuda(extra)
    return f"missing: run `pip install '.[{extra}]'` in a topklab checkout. Needed for {purpose}"


def _cache() -> str:
    sizes = [path.stat().st_size for path in cache_dir().glob("*/*.kernel")]
    return f"{cache_dir()}, with {len(sizes)} kernels in {sum(sizes) / 2**20:.1f} MiB; TOPKLAB_CACHE moves it"
