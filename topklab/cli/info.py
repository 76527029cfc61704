"""topklab info."""

import importlib.metadata
import importlib.util
import platform
import shutil

import torch
import typer
from cuda.bindings import nvrtc

import topklab
from topklab.runtime.cache import cache_dir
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
    """Show the GPUs, the back ends and the kernel cache, and what to install for a back end that is missing."""
    lines = [
        ("topklab", f"{topklab.__version__}, on Python {platform.python_version()} and torch {torch.__version__}"),
        *_gpus(),
        ("NVRTC", _nvrtc()),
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
        gpu = device_of(torch.device("cuda", index))
        text = f"{gpu.name}, {gpu.arch}, {gpu.sms} SMs, {gpu.shared_per_block >> 10} KiB of shared memory a block"
        supported = gpu.vendor == "cuda" and gpu.capability >= _OLDEST
        lines.append((f"GPU {index}", text if supported else f"{text}; the kernels need an NVIDIA GPU from sm_80 on"))
    return lines


def _nvrtc() -> str:
    try:
        return "{}.{}".format(*nvrtc.nvrtcVersion()[1:])
    except RuntimeError:
        return _missing("nvrtc", "compiling topk's own kernels; a CUDA build of torch also brings it")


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
    return f"missing: run `pip install '.[{extra}]'` in a topklab checkout. Needed for {purpose}"


def _cache() -> str:
    sizes = [path.stat().st_size for path in cache_dir().glob("*/*.kernel")]
    return f"{cache_dir()}, with {len(sizes)} kernels in {sum(sizes) / 2**20:.1f} MiB; TOPKLAB_CACHE moves it"
