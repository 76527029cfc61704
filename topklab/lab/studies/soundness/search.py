"""A model checker for the cascade: it runs every interleaving of the threads, on every input within small bounds.

The algorithm only compares keys, so two inputs behave alike if their keys rank alike. It is therefore enough to try
each ranking once, ties included. Key 0 is the lowest key, which is also the sentinel.
"""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from topklab.kernels.atomic.stepper import Cascade, State

Shares = tuple[tuple[int, ...], ...]  # The keys of each thread, in the order in which it reads them.
MAX_KEYS = 7  # Seven keys have 94,586 rankings. Eight have over a million, which would take too long.
MOST_KEYS = MAX_KEYS  # Its name in release 0.1.0.


@dataclass(frozen=True)
class Bounds:
    """The size of the cascade that one search explores.

    Attributes:
        keys: how many keys each thread of a block reads. `(2, 1)` is a block of two threads and three keys.
        peek: whether threads also look at the last slot before inserting, as the `atomic` variant does. Without it
            the algorithm is the published one.
        merge_only: whether to start after the barrier, where each thread holds the key of its shared slot. That
            leaves out the interleavings before the barrier, and so can afford more threads.
    """

    blocks: int
    keys: tuple[int, ...]
    k: int
    peek: bool = False
    merge_only: bool = False

    def __post_init__(self) -> None:
        if min(self.keys, default=-1) < 0 or not 1 <= self.blocks * sum(self.keys) <= MAX_KEYS:
            raise ValueError(f"a search takes 1 to {MAX_KEYS} keys in all, not {self.blocks} blocks of {self.keys}")

    def __str__(self) -> str:
        return f"k={self.k}, blocks={self.blocks}, keys={self.keys}"

    def inputs(self) -> Iterator[Shares]:
        """Every input within these bounds, those with the fewest ties first.

        Swapping two blocks changes nothing, so only the inputs whose blocks are in descending order are listed. After
        the barrier a block's keys are sorted, so a search of the merge alone also needs no other order within a block.
        """
        size = sum(self.keys)
        ends = list(itertools.accumulate(self.keys, initial=0))
        for keys in rankings(self.blocks * size):
            blocks = [keys[first : first + size] for first in range(0, len(keys), size)]
            if _descends(blocks) and (not self.merge_only or all(map(_descends, blocks))):
                yield tuple(block[start:end] for block in blocks for start, end in itertools.pairwise(ends))


class Run(NamedTuple):
    """One interleaving, which can be replayed from `start`, and the global slots that it ends with."""

    cascade: Cascade
    start: State
    schedule: tuple[int, ...]  # which thread takes each step
    got: tuple[int, ...]

    @property
    def expected(self) -> tuple[int, ...]:
        keys = itertools.chain([self.cascade.sentinel] * self.cascade.k, *self.cascade.shares)
        return tuple(sorted(keys, reverse=True)[: self.cascade.k])


class Search(NamedTuple):
    """What a search covered. It stops at its first counterexample, so the counts are then those up to that point."""

    bounds: Bounds
    inputs: int
    states: int
    interleavings: int
    counterexample: Run | None


def _with_and_without_peek(blocks: int, keys: tuple[int, ...], k: int, merge_only: bool = False) -> list[Bounds]:
    return [Bounds(blocks, keys, k, peek, merge_only) for peek in (False, True)]


def _wide_merges(peek: bool) -> list[Bounds]:
    return [Bounds(3, (1, 1), 2, peek, merge_only=True), Bounds(2, (1, 1, 1), 3, peek, merge_only=True)]


# A depth runs its own bounds and those of all smaller depths. Until a block has inserted k + 1 keys, only sentinels
# fall off its slots and the filter has nothing to go by. So even the first depth has a block with k + 2 keys.
_DEPTHS = (
    [*_with_and_without_peek(1, (2, 2), 2), *_with_and_without_peek(2, (1, 1), 2, merge_only=True)],
    [
        *_with_and_without_peek(1, (3, 2), 2),
        *_with_and_without_peek(1, (2, 1, 1), 3),
        *_with_and_without_peek(2, (1, 1), 2),
        *_wide_merges(peek=False),
    ],
    [
        *_with_and_without_peek(1, (3, 3), 2),
        *_with_and_without_peek(1, (1, 1, 1, 1), 4),
        *_wide_merges(peek=True),
        Bounds(2, (2, 1), 2),
    ],
)


def bounds_to(depth: int) -> list[Bounds]:
    if depth not in range(1, len(_DEPTHS) + 1):
        raise ValueError(f"depth must be from 1 to {len(_DEPTHS)}, not {depth!r}")
    return [bounds for level in _DEPTHS[:depth] for bounds in level]


def search(bounds: Bounds, rules: type[Cascade] = Cascade) -> Search:
    """Whether every run under these rules ends, with the k greatest keys in order in the global slots."""
    inputs = states = interleavings = 0
    for shares in bounds.inputs():
        cascade = rules(shares, len(bounds.keys), bounds.k, peek=bounds.peek)
        explorer = _Explorer(cascade, _past_the_barrier(cascade) if bounds.merge_only else cascade.start())
        inputs += 1
        interleavings += explorer.runs_from(explorer.start)
        states += len(explorer.seen)
        if explorer.counterexample:
            return Search(bounds, inputs, states, interleavings, explorer.counterexample)
    return Search(bounds, inputs, states, interleavings, None)


@functools.cache
def rankings(size: int) -> list[tuple[int, ...]]:
    """Every way to rank this many keys, those with the fewest ties first.

    A ranking uses the numbers 1, 2, 3 and so on without a gap, and may use 0 for keys that tie with the sentinel.
    """
    every = itertools.product(range(size + 1), repeat=size)
    gapless = (keys for keys in every if len({0, *keys}) == max(keys) + 1)
    return sorted(gapless, key=lambda keys: -max(keys))


class _Explorer:
    """A depth-first search of one input's states.

    Many interleavings lead to the same state. `seen` remembers how many runs go on from each state, so that it is
    explored only once and the interleavings are still all counted.
    """

    def __init__(self, cascade: Cascade, start: State) -> None:
        self.cascade, self.start = cascade, start
        self.seen: dict[State, int] = {}
        self.schedule: list[int] = []
        self.counterexample: Run | None = None

    def runs_from(self, state: State) -> int:
        if state in self.seen:
            return self.seen[state]
        runs = 0
        for thread in self.cascade.runnable(state):
            self.schedule.append(thread)
            runs += self.runs_from(self.cascade.step(state, thread)[0])
            self.schedule.pop()
            if self.counterexample:
                break
        if not runs:  # No thread can move, so one run ends here.
            runs = 1
            deadlocked = any(thread.phase != "done" for block in state.blocks for thread in block.threads)
            run = Run(self.cascade, self.start, tuple(self.schedule), state.slots)
            if deadlocked or run.got != run.expected:
                self.counterexample = run
        self.seen[state] = runs
        return runs


def _past_the_barrier(cascade: Cascade) -> State:
    """The state in which every thread has passed the barrier and read its shared slot.

    The shared slots do not change after the barrier, so one order of those reads stands for all orders.
    """
    state = cascade.start()
    for phase, thread in itertools.product(("walk", "barrier"), range(len(cascade.shares))):
        number, member = divmod(thread, cascade.threads)
        while state.blocks[number].threads[member].phase == phase:
            state, _ = cascade.step(state, thread)
    return state


def _descends(items: list[tuple[int, ...]] | tuple[int, ...]) -> bool:
    return list(items) == sorted(items, reverse=True)
