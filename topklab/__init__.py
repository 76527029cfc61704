"""Exact, stable, fast GPU top-k for PyTorch, and a workbench for top-k kernels."""

import importlib
from typing import TYPE_CHECKING, Any

from topklab import aliases
from topklab.core.errors import UnsupportedError
from topklab.core.trace import Snapshot as Snapshot
from topklab.core.trace import Step as Step
from topklab.ops.extremes.function import argmax as argmax
from topklab.ops.extremes.function import argmin as argmin
from topklab.ops.extremes.function import max as max
from topklab.ops.extremes.function import min as min
from topklab.ops.indices.function import topk_indices as topk_indices
from topklab.ops.route.function import route
from topklab.ops.sample.function import logprobs as logprobs
from topklab.ops.sample.function import sample as sample
from topklab.ops.topk.chunks import topk_chunks as topk_chunks
from topklab.ops.topk.function import topk
from topklab.ops.topk.inspection import explain
from topklab.ops.topk.inspection import warmup as warmup
from topklab.ops.topk.register import register_variant as register_variant
from topklab.ops.topk.variants import variants
from topklab.runtime.headers import include_dir as include_dir

if TYPE_CHECKING:  # Editors and type checkers learn here of the names that `__getattr__` loads.
    from topklab import distributed as distributed
    from topklab import tiles as tiles
    from topklab.integrations.override import override as override
    from topklab.lab.bench.autotune import autotune as autotune
    from topklab.lab.bench.function import bench as bench
    from topklab.lab.check.function import check as check
    from topklab.lab.fork.function import fork as fork
    from topklab.lab.profile.function import load_profile as load_profile
    from topklab.lab.profile.function import profile as profile
    from topklab.lab.tensor_files import load_tensor as load_tensor
    from topklab.lab.trace.function import load_trace as load_trace
    from topklab.lab.trace.function import trace

__version__ = "0.1.0"

aliases.install()

# `from topklab import *` brings only these. It would otherwise hide Python's own max and min.
__all__ = ["UnsupportedError", "explain", "route", "topk", "trace", "variants"]

# These load on first use, so that `import topklab` needs torch alone and nothing of the lab.
_LAZY_MODULES = ("distributed", "tiles")
_LAZY_NAMES = {
    "override": "topklab.integrations.override",
    "autotune": "topklab.lab.bench.autotune",
    "bench": "topklab.lab.bench.function",
    "check": "topklab.lab.check.function",
    "fork": "topklab.lab.fork.function",
    "load_profile": "topklab.lab.profile.function",
    "profile": "topklab.lab.profile.function",
    "load_tensor": "topklab.lab.tensor_files",
    "load_trace": "topklab.lab.trace.function",
    "trace": "topklab.lab.trace.function",
}

if not TYPE_CHECKING:  # A type checker that saw this function would accept every misspelt name.

    def __getattr__(name: str) -> Any:
        if name in _LAZY_MODULES:
            return importlib.import_module(f"topklab.{name}")
        if name not in _LAZY_NAMES:
            raise AttributeError(f"module 'topklab' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(_LAZY_NAMES[name]), name)
        return globals()[name]


def __dir__() -> list[str]:
    defined = (name for name, value in globals().items() if getattr(value, "__module__", "").startswith("topklab."))
    return sorted({*defined, *_LAZY_NAMES})
