"""Trace records of the reductions: every thread's slots, then each merge level."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch

from topklab.core.errors import TraceTooLargeError
from topklab.core.problem import Problem
from topklab.core.trace import Step
from topklab.kernels.reduce.plan import launches
from topklab.kernels.reduce.plan_types import WARP, ReducePlan

Via = Literal["registers", "shuffle", "shared", "global"]
_MAX_TRACED_SLOTS = 1 << 25


@dataclass(frozen=True)
class ThreadSlots(Step):
    """The slots of one vector component in one thread, once it has read its share of the row. Best first."""

    thread: int  # among those that share the row
    component: int  # always 0 with perpendicular vectors, whose components are different rows
    keys: tuple[int, ...]  # as core.keys.ordered_keys; empty slots are left out
    indices: tuple[int, ...]


@dataclass(frozen=True)
class Merge(Step):
    """The slots of a thread that took in others at this level."""

    level: int  # from 0
    via: Via  # "registers": a thread's own components. "global": the parts of a split row, in the second launch
    thread: int
    keys: tuple[int, ...]
    indices: tuple[int, ...]


class Level(NamedTuple):
    via: Via
    stride: int  # every stride-th thread holds a result


def levels(made: ReducePlan, merges_parts: bool) -> list[Level]:
    """The merge levels of one launch."""
    own = [Level("global", 1)] if merges_parts else [Level("registers", 1)] * (made.blueprint.along > 1)
    return own + [
        Level("shuffle" if made.settings.columns << level < WARP else "shared", 2 << level)
        for level in range(made.settings.team.bit_length() - 1)
    ]


def check_size(problem: Problem, made: ReducePlan) -> None:
    slots = problem.rows * made.settings.members * (made.blueprint.along + len(levels(made, False))) * problem.k
    if slots > _MAX_TRACED_SLOTS:
        raise TraceTooLargeError(f"this trace would hold {slots} slots and the limit is {_MAX_TRACED_SLOTS}")


def steps_of(problem: Problem, made: ReducePlan, snapshots: Iterable[torch.Tensor]) -> list[Step]:
    """Snapshots are [rows, lists, slots, (key, index)], index -1 if empty: first of all threads, then of each level."""
    read, *merged = (snapshot.tolist() for snapshot in snapshots)
    path = [level for number, launch in enumerate(launches(problem, made)) for level in levels(launch, number > 0)]

    def in_row(row: int) -> Iterator[Step]:
        for number, slots in enumerate(read[row]):
            yield ThreadSlots(row, *divmod(number, made.blueprint.along), *_filled(slots))
        for level, ((via, stride), lists) in enumerate(zip(path, merged, strict=True)):
            for number, slots in enumerate(lists[row]):
                yield Merge(row, level, via, number * stride, *_filled(slots))

    return [step for row in range(problem.rows) for step in in_row(row)]


def _filled(slots: list[list[int]]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    return tuple(key for key, index in slots if index >= 0), tuple(index for _, index in slots if index >= 0)
