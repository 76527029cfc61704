"""The registry of variants. A package under topklab.kernels joins it by listing `VARIANTS` in its variants.py."""

import functools
import importlib
from pathlib import Path
from typing import Protocol

from topklab import kernels
from topklab.kernels.sieve.variants import SIEVE
from topklab.kernels.variant import Variant

DEFAULT = SIEVE
_added: set[str] = set()
# The versions of forks, by names such as mine@0123456789abcdef. They stay out of `registry()`, which is all that
# dispatch and the autotuner choose from.
_pinned: dict[str, Variant] = {}


class Editable(Protocol):
    """A variant whose source may change between two calls, as a fork's does."""

    def pin(self) -> str:
        """A name for `lookup` that stands for the source as it is now. Calls are cached under that name."""


@functools.cache
def registry() -> dict[str, Variant]:
    found = {DEFAULT.name: DEFAULT}
    for path in sorted(Path(kernels.__file__).parent.glob("*/variants.py")):
        module = importlib.import_module(f"{kernels.__name__}.{path.parent.name}.variants")
        found |= {variant.name: variant for variant in module.VARIANTS}
    return found


def lookup(name: str) -> Variant:
    if name in _pinned:
        return _pinned[name]
    if name not in registry():
        raise ValueError(f"unknown variant {name!r}; the variants are {', '.join(registry())}")
    return registry()[name]


def add_pinned(name: str, variant: Variant) -> None:
    """Make a variant run for a call that gives this name, and for no other."""
    _pinned.setdefault(name, variant)


def added() -> dict[str, Variant]:
    """The variants that the user has registered."""
    return {name: variant for name, variant in registry().items() if name in _added}


def pinned() -> dict[str, Variant]:
    return _pinned


def add(variant: Variant) -> None:
    """Let a user's variant join. It may replace an earlier one of theirs, as when a notebook cell runs again."""
    if variant.name in registry() and variant.name not in _added:
        raise ValueError(f"{variant.name!r} is one of topklab's own variants; choose another name")
    _added.add(variant.name)
    registry()[variant.name] = variant
