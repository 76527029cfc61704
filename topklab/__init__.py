"""Exact, stable, fast GPU top-k for PyTorch, and a workbench for top-k kernels."""

import importlib
from typing import Any

from topklab import aliases
from topklab.core.errors import UnsupportedError
from topklab.ops.route.function import route
from topklab.ops.topk.function import topk
from topklab.ops.topk.inspection import explain, variants

__version__ = "0.1.0"

aliases.install()

__all__ = ["UnsupportedError", "explain", "route", "topk", "trace", "variants"]

_LOADED_ON_FIRST_USE = {
    "Snapshot": "core.trace",
    "Step": "core.trace",
    "argmax": "ops.extremes.function",
    "argmin": "ops.extremes.function",
    "autotune": "lab.bench.autotune",
    "bench": "lab.bench.function",
    "check": "lab.check.function",
    "load_tensor": "lab.tensor_files",
    "load_trace": "lab.trace.function",
    "include_dir": "runtime.headers",
    "max": "ops.extremes.function",
    "min": "ops.extremes.function",
    "override": "integrations.override",
    "register_variant": "ops.topk.register",
    "topk_chunks": "ops.topk.chunks",
    "trace": "lab.trace.function",
    "warmup": "calls.warmup",
}


def __getattr__(name: str) -> Any:
    if name in ("distributed", "tiles"):
        return importlib.import_module(f"topklab.{name}")
    if name not in _LOADED_ON_FIRST_USE:
        raise AttributeError(f"module 'topklab' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"topklab.{_LOADED_ON_FIRST_USE[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*__all__, *_LOADED_ON_FIRST_USE})
