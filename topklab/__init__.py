"""Exact, stable, fast GPU top-k for PyTorch, and a workbench for top-k kernels."""

import importlib
from typing import Any

from topklab.api.inspection import explain, trace, variants
from topklab.api.route import route
from topklab.api.topk import topk
from topklab.core.errors import UnsupportedError

__version__ = "0.1.0"

__all__ = ["UnsupportedError", "explain", "route", "topk", "trace", "variants"]

_LOADED_ON_FIRST_USE = {
    "argmax": "api.reductions",
    "argmin": "api.reductions",
    "autotune": "lab.autotune",
    "bench": "lab.bench",
    "check": "lab.check",
    "max": "api.reductions",
    "min": "api.reductions",
    "override": "integrations.override",
    "warmup": "api.warmup",
}


def __getattr__(name: str) -> Any:
    if name not in _LOADED_ON_FIRST_USE:
        raise AttributeError(f"module 'topklab' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"topklab.{_LOADED_ON_FIRST_USE[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*__all__, *_LOADED_ON_FIRST_USE})
