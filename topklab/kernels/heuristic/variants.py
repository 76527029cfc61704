"""The variants `looped`, `persistent` and `cooperative`."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from topklab.core.device import Device
from topklab.core.problem import Problem
from topklab.kernels.heuristic import launch, plan
from topklab.kernels.heuristic.model import model
from topklab.kernels.heuristic.plan import MAX_K, MAX_PART, MAX_TILE, TilePlan
from topklab.kernels.heuristic.rules import Options
from topklab.kernels.variant import Refusal, Variant

Lister = Callable[[Problem, Device, Options], list[TilePlan]]

_MAX_NETWORK_PER_THREAD = 32  # elements; a network is unrolled over them, and autotune must compile it


def _own_plan(lister: Lister, problem: Problem, device: Device) -> TilePlan | Refusal:
    chosen = plan.untimed_choice(problem, lister(problem, device, Options()), device)
    # The other vendors' plans are never run, so what the kernels cannot take does not bear on them.
    return (device.vendor == "cuda" and plan.validate(problem, chosen)) or chosen


def _candidates(lister: Lister, problem: Problem, device: Device) -> list[TilePlan]:
    """The rules' whole list, then the same with a network."""
    options = Options(max_autotune=True, whole_row=True)
    walking = replace(options, rows_per_program=plan.rows_per_program(problem, device))
    listed = [found for asked in (Options(), options, walking) for found in lister(problem, device, asked)]
    small = [found for found in listed if found.elements <= _MAX_NETWORK_PER_THREAD * 32 * found.warps]
    return list(dict.fromkeys(listed + [replace(found, network=True) for found in small]))


def _validate(fixed: dict[str, Any], problem: Problem, given: Any, device: Device) -> Refusal | None:
    if not isinstance(given, TilePlan):
        return Refusal(f"it takes a TilePlan, not {type(given).__name__}")
    for name, value in fixed.items():
        if getattr(given, name) != value:
            return Refusal(f"its plans have {name}={value}; `cooperative` takes any")
    return plan.validate(problem, given)


def _variant(name: str, summary: str, limits: str, lister: Lister, **fixed: Any) -> Variant:
    return Variant(
        name,
        f"Triton, planned by TorchInductor's rules: {summary}",
        f"k <= {MAX_K}, {limits}",
        plan=functools.partial(_own_plan, lister),
        validate=functools.partial(_validate, fixed),
        options=("largest=False", "sorted=False", "lengths", "index_dtype"),
        program=launch.program,
        trace=launch.trace,
        model=model,
        candidates=functools.partial(_candidates, lister),
    )


VARIANTS = (
    _variant(
        "looped",
        "a program walks its rows, a tile at a time",
        f"n <= {MAX_PART}",
        plan.looped_plans,
        persistent=False,
        split=1,
    ),
    _variant(
        "persistent", "one tile holds whole rows", f"n <= {MAX_TILE}", plan.persistent_plans, persistent=True, split=1
    ),
    _variant(
        "cooperative",
        "up to 64 programs share a row, and a second launch merges their parts",
        f"at most {MAX_PART} elements of a row per program",
        plan.cooperative_plans,
    ),
)
