"""The registry of variants. A package under topklab.kernels joins it by listing `VARIANTS` in its variants.py."""

import functools
import importlib
from pathlib import Path

from topklab import kernels
from topklab.kernels.sieve.variants import SIEVE
from topklab.kernels.variant import Variant

DEFAULT = SIEVE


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
