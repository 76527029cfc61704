"""Sending a function to a new process, with those parts of the caller's state that decide what it runs.

cloudpickle sends what a notebook or a script defines by value, and what a module defines by name.
"""

import importlib
import io
import linecache
import os
import pickle
import sys
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import cloudpickle
import torch

from topklab.dispatch import registry
from topklab.integrations.override import enabled_overrides, override
from topklab.lab.check.call import TopK

_JIT_OPTIONS = ("version", "do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")


class _Setting(NamedTuple):
    """What must be in place before the function is unpickled, since that imports its modules."""

    environment: dict[str, str]
    module_path: list[str]
    working_folder: Path
    deterministic: bool
    overrides: list[tuple[str, str]]
    device: torch.device


def dumps(fn: TopK, device: torch.device) -> bytes:
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", torch.cuda.current_device())
    overrides = [(each.policy, each.device) for each in enabled_overrides()]
    deterministic = torch.are_deterministic_algorithms_enabled()
    setting = _Setting(dict(os.environ), sys.path, Path.cwd(), deterministic, overrides, device)
    # The function may name any of the user's variants. One that cannot be sent matters only if it does.
    variants = {}
    for name, variant in (registry.added() | registry.pinned()).items():
        with suppress(Exception):
            variants[name] = _by_value(variant)
    return pickle.dumps((setting, variants, _by_value(fn)))


def loads(pickled: bytes) -> tuple[TopK, torch.device]:
    setting, variants, fn = pickle.loads(pickled)
    os.environ.clear()
    os.environ.update(setting.environment)
    sys.path[:] = setting.module_path
    os.chdir(setting.working_folder)
    importlib.invalidate_caches()
    if setting.deterministic:
        torch.use_deterministic_algorithms(True)
    if setting.device.type == "cuda":
        torch.cuda.set_device(setting.device)
        torch.cuda.synchronize()  # This makes the context, so a GPU that allows no second one is not blamed on fn.
    for policy, device_type in setting.overrides:
        override.enable(policy, device=device_type)
    for name, pickled_variant in variants.items():
        with suppress(Exception):
            variant = pickle.loads(pickled_variant)
            registry.add(variant) if name == variant.name else registry.add_pinned(name, variant)
    return pickle.loads(fn), setting.device


def _by_value(thing: Any) -> bytes:
    file = io.BytesIO()
    _Pickler(file).dump(thing)
    return file.getvalue()


class _Pickler(cloudpickle.Pickler):
    """A Triton kernel holds locks and compiled code, so it is sent as its Python function and decorated again."""

    def reducer_override(self, thing: Any) -> Any:
        triton = sys.modules.get("triton")
        if triton is None or not isinstance(thing, triton.JITFunction):
            return super().reducer_override(thing)
        function = thing.fn
        if function.__module__.startswith("triton."):
            return _imported, (function.__module__, function.__name__)
        file = function.__code__.co_filename
        # Triton also looks up the names in annotations. Those are not in the bytecode, so cloudpickle leaves them out.
        modules = {name: value for name, value in function.__globals__.items() if _is_triton_module(value)}
        options = {name: getattr(thing, name) for name in _JIT_OPTIONS}
        return _decorated, (function, modules, linecache.getlines(file), options)


def _is_triton_module(value: Any) -> bool:
    return isinstance(value, ModuleType) and value.__name__.partition(".")[0] == "triton"


def _imported(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def _decorated(function: Any, modules: dict[str, ModuleType], lines: list[str], options: dict[str, Any]) -> Any:
    """Triton reads a kernel's source through linecache, and a notebook's cell is in no file."""
    file = function.__code__.co_filename
    linecache.cache[file] = (sum(map(len, lines)), None, lines, file)
    function.__globals__.update(modules)
    return importlib.import_module("triton").jit(function, **options)
