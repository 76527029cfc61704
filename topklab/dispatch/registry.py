"""The registry of variants. A package under topklab.kernels joins it by listing `VARIANTS` in its variants.py."""

import functools
import importlib
from pathlib import Path

from topklab import kernels
from topklab.kernels.sieve.variants import SIEVE
from topklab.kernels.variant import Variant

DEFAULT = SIEVE
_added: set[str] = set()


@functools.cache
def registry() -> dict[str, Variant]:
    found = {DEFAULT.name: DEFAULT}
    for path in sorted(Path(kernels.__file__).parent.glob("*/variants.py")):
        module = importlib.import_module(f"{kernels.__name__}.{path.parent.name}.variants")
        found |= {variant.name: variant for variant in module.VARIANTS}
    return found


def lookup(name: str) -> Variant:
    if name not in registry():
        raise ValueError(f"unknown variant {name!r}; the variants are {', '.join(registry())}")
    return registry()[name]


def add(variant: Variant) -> None:
    """Let a user's variant join. It may replace an earlier one of theirs, as when a notebook cell runs again."""
    if variant.name in registry() and variant.name not in _added:
        raise ValueError(f"{variant.name!r} is one of topklab's own variants; choose another name")
    _added.add(variant.name)
    registry()[variant.name] = variant
