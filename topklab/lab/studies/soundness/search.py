"""Every interleaving of the cascade, on every input within small bounds.

The algorithm only compares keys, so the inputs that differ are the ways to rank them, ties included. Key 0 is the
lowest key, which is also the sentinel.
"""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from topklab.kernels.atomic.stepper import Cascade, State

Shares = tuple[tuple[int, ...], ...]
MOST_KEYS = 7  # these have 94,586 rankings, and eight have over a million


@dataclass(frozen=True)
class Bounds:
    blocks: int
    keys: tuple[int, ...]  # how many each thread of a block has
    k: int
    peek: bool = False  # the `atomic` variant's extra filter; without it, the algorithm is as published
    merge_only: bool = False  # start past the barrier, with each thread holding its shared slot's key

    def __post_init__(self) -> None:
        if min(self.keys, default=-1) < 0 or not 1 <= self.blocks * sum(self.keys) <= MOST_KEYS:
            raise ValueError(f"a search takes 1 to {MOST_KEYS} keys in all, not {self.blocks} blocks of {self.keys}")

    def __str__(self) -> str:
        return f"k={self.k}, blocks={self.blocks}, keys={self.keys}"

    def inputs(self) -> Iterator[Shares]:
        """The simplest first. Blocks are alike, so only one order of them is listed."""
        size, ends = sum(self.keys), list(itertools.accumulate(self.keys, initial=0))
        for keys in rankings(self.blocks * size):
            blocks = [keys[first : first + size] for first in range(0, len(keys), size)]
            if _descends(blocks) and (not self.merge_only or all(map(_descends, blocks))):
                yield tuple(block[start:end] for block in blocks for start, end in itertools.pairwise(ends))


class Run(NamedTuple):
    cascade: Cascade
    start: State
    schedule: tuple[int, ...]  # the thread of each step
    got: tuple[int, ...]

    @property
    def expected(self) -> tuple[int, ...]:
        keys = itertools.chain([self.cascade.sentinel] * self.cascade.k, *self.cascade.shares)
        return tuple(sorted(keys, reverse=True)[: self.cascade.k])


class Search(NamedTuple):
    """A search stops at its first counterexample."""

    bounds: Bounds
    inputs: int
    states: int
    interleavings: int
    counterexample: Run | None


def _both(blocks: int, keys: tuple[int, ...], k: int, merge_only: bool = False) -> list[Bounds]:
    return [Bounds(blocks, keys, k, peek, merge_only) for peek in (False, True)]


# Each depth adds to those before. A thread's filter first skips a key after k + 1 insertions.
_WIDE_MERGES = (*_both(3, (1, 1), 2, merge_only=True), *_both(2, (1, 1, 1), 3, merge_only=True))
_DEPTHS = (
    [*_both(1, (2, 2), 2), *_both(2, (1, 1), 2, merge_only=True)],
    [*_both(1, (3, 2), 2), *_both(1, (2, 1, 1), 3), *_both(2, (1, 1), 2), *_WIDE_MERGES[::2]],
    [*_both(1, (3, 3), 2), *_both(1, (1, 1, 1, 1), 4), *_WIDE_MERGES[1::2], Bounds(2, (2, 1), 2)],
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
        inputs, interleavings = inputs + 1, interleavings + explorer.runs_from(explorer.start)
        states += len(explorer.seen)
        if explorer.counterexample:
            return Search(bounds, inputs, states, interleavings, explorer.counterexample)
    return Search(bounds, inputs, states, interleavings, None)


@functools.cache
def rankings(size: int) -> list[tuple[int, ...]]:
    """Every tuple of keys that leaves no gap above 0, those with the fewest ties first."""
    every = itertools.product(range(size + 1), repeat=size)
    gapless = (keys for keys in every if len({0, *keys}) == max(keys) + 1)
    return sorted(gapless, key=lambda keys: -max(keys))


class _Explorer:
    """Depth first. A state that is reached again brings the count of its runs along, and is not explored again."""

    def __init__(self, cascade: Cascade, start: State) -> None:
        self.cascade, self.start = cascade, start
        self.seen: dict[State, int] = {}
        self.schedule: list[int] = []
        self.counterexample: Run | None = None

    def runs_from(self, state: State) -> int:
        if (runs := self.seen.get(state)) is not None:
            return runs
        runs = 0
        for thread in self.cascade.runnable(state):
            self.schedule.append(thread)
            runs += self.runs_from(self.cascade.step(state, thread)[0])
            self.schedule.pop()
            if self.counterexample:
                break
        if not runs:
            stuck = any(thread.phase != "done" for block in state.blocks for thread in block.threads)
            run = Run(self.cascade, self.start, tuple(self.schedule), state.slots)
            if stuck or run.got != run.expected:
                self.counterexample = run
        runs = self.seen[state] = runs or 1
        return runs


def _past_the_barrier(cascade: Cascade) -> State:
    """Shared slots no longer change there, so the order of reading them is of no account."""
    state = cascade.start()
    for phase, thread in itertools.product(("walk", "barrier"), range(len(cascade.shares))):
        number, member = divmod(thread, cascade.threads)
        while state.blocks[number].threads[member].phase == phase:
            state, _ = cascade.step(state, thread)
    return state


def _descends(items: list[tuple[int, ...]] | tuple[int, ...]) -> bool:
    return list(items) == sorted(items, reverse=True)
