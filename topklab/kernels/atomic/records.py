"""Trace records of the atomic cascade. Each pass over a row gives a BlockSlots per block, then one GlobalSlots.

Keys are `core.keys.ordered_keys`, and an empty slot has the lowest. Its index is -1, as are all in the "keys" stage.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from topklab.core.problem import Problem
from topklab.core.trace import Step
from topklab.kernels.atomic.plan import AtomicPlan
from topklab.kernels.atomic.stages import Decoder

_MAX_LOGGED = 1 << 18  # visits per pass: they become Python objects


class Visit(NamedTuple):
    """One atomic max. The slot keeps the better of `offered` and `found`, and the thread carries the other on."""

    thread: int  # counted through the row's blocks
    slot: int
    offered: int
    offered_index: int
    found: int
    found_index: int
    rivals: int  # other threads at the same slot just then

    @property
    def carried(self) -> int:
        return min(self.offered, self.found)


@dataclass(frozen=True)
class Slots(Step):
    """k slots when all have been inserted, and how they came to be so, which depends on the schedule."""

    stage: str  # "packed"; or "keys", then "ranks"
    keys: tuple[int, ...]
    indices: tuple[int, ...]
    visits: tuple[int, ...] = field(compare=False)  # per slot
    rivals: tuple[int, ...] = field(compare=False)  # per slot, summed over its visits
    log: tuple[Visit, ...] = field(compare=False, repr=False)  # the first visits; all, if as many as sum(visits)


@dataclass(frozen=True)
class BlockSlots(Slots):
    block: int


@dataclass(frozen=True)
class GlobalSlots(Slots):
    pass


class Observed(NamedTuple):
    """What the model or the device saw of one set of slots, with entries still encoded."""

    slots: Sequence[int]
    visits: list[int]
    rivals: list[int]
    log: list[Sequence[int]]  # thread, slot, offered, found, rivals


def log_capacity(problem: Problem, plan: AtomicPlan) -> int:
    """How many visits the log of one set of slots holds."""
    max_visits = (problem.n + plan.blocks * problem.k) * problem.k
    return min(max_visits, _MAX_LOGGED // (problem.rows * (plan.blocks + 1)))


def records_of(row: int, decode: Decoder, observed: list[Observed]) -> list[Step]:
    """`observed` has each block's slots, then the global ones."""
    steps: list[Step] = []
    for block, (slots, visits, rivals, log) in enumerate(observed):
        keys, indices = zip(*map(decode, slots), strict=True)
        decoded = tuple(
            Visit(thread, slot, *decode(offered), *decode(found), others)
            for thread, slot, offered, found, others in log
        )
        fields = (row, decode.stage, keys, indices, tuple(visits), tuple(rivals), decoded)
        steps.append(BlockSlots(*fields, block) if block + 1 < len(observed) else GlobalSlots(*fields))
    return steps
