"""Launches the cascade many times under contention. Planted faults show what such a run can notice."""

import functools
from collections.abc import Callable
from typing import Any

import torch

import topklab
from topklab.lab.published import cascade
from topklab.lab.studies.soundness import edits
from topklab.lab.studies.soundness.cases import CORRECTED

# The first length fits one block. The second gives a key to each thread of many blocks, which contend in the merge.
# The third gives each thread several keys, without which its filter is never used.
_LENGTHS = (1000, 40_000, 1_500_000)
_KS = (2, 5, 16, 64)
_REPEATS = 8  # Launches on the same input, each of which may get another schedule.

Top = Callable[[torch.Tensor, int], tuple[torch.Tensor, ...]]


def stress(where: torch.device, seed: int, rounds: int) -> list[dict[str, Any]]:
    """Count each kernel's wrong launches. Every round draws new inputs, and planted faults run only in the first."""
    kernels: dict[str, Top] = {
        "atomic": lambda x, k: topklab.topk(x, k, variant="atomic"),
        CORRECTED: functools.partial(_cascade, cascade.SOURCE),
    }
    planted = {name: functools.partial(_cascade, source) for name, source in edits.planted().items()}
    launches = dict.fromkeys([*kernels, *planted], 0)
    wrong = {name: torch.zeros((), dtype=torch.int64, device=where) for name in launches}
    generator = torch.Generator(where).manual_seed(seed)
    for number in range(rounds):
        for x in (x for n in _LENGTHS for x in _contended(n, generator)):
            right = x.sort(descending=True, stable=True)
            for name, top in (kernels if number else kernels | planted).items():
                for k in _KS:
                    parts = zip(*(top(x, k) for _ in range(_REPEATS)), strict=True)
                    differs = [torch.stack(got) != whole[:k] for got, whole in zip(parts, right, strict=False)]
                    wrong[name] += torch.cat(differs, 1).any(1).sum()
                    launches[name] += _REPEATS
    return [
        {"kernel": name, "planted": name in planted, "launches": launches[name], "wrong": int(wrong[name])}
        for name in launches
    ]


def _cascade(source: str, x: torch.Tensor, k: int) -> tuple[torch.Tensor]:
    return (cascade.run(x, k, sentinel="lowest", source=source),)


def _contended(n: int, generator: torch.Generator) -> tuple[torch.Tensor, ...]:
    """Random values, ascending ones that pass every filter, and heavily tied ones.

    They are shifted away from zero and hold no NaN, so values that compare equal also have equal bits.
    """
    normal = torch.randn(n, generator=generator, device=generator.device)
    return normal - 9, normal.sort().values + 9, normal.round() + 0.5
