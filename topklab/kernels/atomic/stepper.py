"""The cascade as a state machine in which one step is one thread's access to one slot.

States are immutable and hashable, and `step` is pure, so a search can walk every interleaving. Memory is sequentially
consistent, and the slots start out filled with the sentinel.
"""

import bisect
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeVar

from topklab.kernels.atomic.schedules import Schedule, lockstep

Phase = Literal["walk", "barrier", "merge", "done"]
Access = Literal["max", "load"]
T = TypeVar("T")


class Thread(NamedTuple):
    """A thread, just before its next access. It keeps only what it still needs, so that more states are equal."""

    phase: Phase
    access: Access = "load"
    slot: int = 0
    carried: int = 0
    position: int = 0  # in its share, of the key that it is busy with


class Block(NamedTuple):
    slots: tuple[int, ...]
    threads: tuple[Thread, ...]
    walking: int  # threads that have not reached the barrier


class State(NamedTuple):
    slots: tuple[int, ...]  # the global ones
    blocks: tuple[Block, ...]


class Operation(NamedTuple):
    thread: int  # counted through the grid
    access: Access
    block: int | None  # whose shared slots; None for the global ones
    slot: int
    offered: int
    found: int


@dataclass(frozen=True)
class Cascade:
    """One run of the algorithm. Subclass it to change a rule."""

    shares: tuple[tuple[int, ...], ...]  # the keys of each thread of the grid, in the order that it meets them
    threads: int  # per block
    k: int
    sentinel: int = 0
    peek: bool = False  # drop a key that the last slot rules out, as the `atomic` variant does

    def __post_init__(self) -> None:
        if not 1 <= self.k <= self.threads:
            raise ValueError(f"k must be from 1 to the {self.threads} threads of a block, not {self.k}")
        if not self.shares or len(self.shares) % self.threads:
            raise ValueError(f"{len(self.shares)} shares do not make whole blocks of {self.threads} threads")

    def start(self) -> State:
        slots = (self.sentinel,) * self.k
        blocks = []
        for first in range(0, len(self.shares), self.threads):
            threads = tuple(self._walk_on(thread, 0, self.sentinel) for thread in range(first, first + self.threads))
            blocks.append(Block(slots, threads, sum(thread.phase == "walk" for thread in threads)))
        return State(slots, tuple(blocks))

    def runnable(self, state: State) -> list[int]:
        """The threads that can step. When there are none, `state.slots` is the result."""
        return [thread for thread in range(len(self.shares)) if self.can_step(state, thread)]

    def can_step(self, state: State, thread: int) -> bool:
        phase = self._thread(state, thread).phase
        return self.barrier_is_open(state.blocks[thread // self.threads]) if phase == "barrier" else phase != "done"

    def barrier_is_open(self, block: Block) -> bool:
        return block.walking == 0

    def first_global_slot(self, shared_slot: int) -> int:
        return shared_slot

    def drops_from_merge(self, key: int, last_global_slot: int) -> bool:
        """Only under `peek`. A tie is kept: the global slots are not in order until the merge ends."""
        return key < last_global_slot or key == self.sentinel

    def step(self, state: State, thread: int) -> tuple[State, Operation]:
        if not (0 <= thread < len(self.shares) and self.can_step(state, thread)):
            raise ValueError(f"thread {thread} cannot step; those that can are {self.runnable(state)}")
        number, member = divmod(thread, self.threads)
        block = state.blocks[number]
        before = block.threads[member]
        merging = before.phase == "merge"
        slots = state.slots if merging else block.slots
        found = slots[before.slot]
        if before.access == "max" and before.carried > found:
            slots = _with(slots, before.slot, before.carried)
        after = self._advance(thread, before, found)
        arrived = before.phase == "walk" and after.phase != "walk"
        block = Block(block.slots if merging else slots, _with(block.threads, member, after), block.walking - arrived)
        return (
            State(slots if merging else state.slots, _with(state.blocks, number, block)),
            Operation(thread, before.access, None if merging else number, before.slot, before.carried, found),
        )

    def steps(self, schedule: Schedule = lockstep) -> Iterator[tuple[State, Operation, int]]:
        """Each step of a run: the state after it, what was done, and how many others were due to do the same."""
        state = self.start()
        thread = -1
        runnable = self.runnable(state)
        due = Counter(self._target(state, thread) for thread in runnable)
        while runnable:
            thread = schedule(runnable, thread)
            before = state
            state, operation = self.step(before, thread)
            target = self._target(before, thread)
            due[target] -= 1
            yield state, operation, due[target]
            if not self.can_step(state, thread):
                del runnable[bisect.bisect_left(runnable, thread)]
            else:
                due[self._target(state, thread)] += 1
            number = thread // self.threads
            if self.barrier_is_open(state.blocks[number]) and not self.barrier_is_open(before.blocks[number]):
                for waiting in range(number * self.threads, number * self.threads + self.k):
                    if waiting != thread:
                        bisect.insort(runnable, waiting)
                        due[self._target(state, waiting)] += 1

    def run(self, schedule: Schedule = lockstep) -> State:
        """The state at the end."""
        state = self.start()
        for state, _, _ in self.steps(schedule):  # noqa: B007
            pass
        return state

    def _thread(self, state: State, thread: int) -> Thread:
        return state.blocks[thread // self.threads].threads[thread % self.threads]

    def _target(self, state: State, thread: int) -> tuple[Access, int | None, int]:
        me = self._thread(state, thread)
        return me.access, None if me.phase == "merge" else thread // self.threads, me.slot

    def _advance(self, thread: int, me: Thread, found: int) -> Thread:
        """The thread after an access that found this in the slot."""
        if me.phase == "barrier":
            return Thread("merge", "load", self.k - 1, found) if self.peek else self._merge(thread, found)
        if me.access == "max":
            carried = min(me.carried, found)
            if me.slot + 1 < self.k:
                return Thread(me.phase, "max", me.slot + 1, carried, me.position)
            return self._walk_on(thread, me.position + 1, carried) if me.phase == "walk" else Thread("done")
        if me.phase == "merge":
            return Thread("done") if self.drops_from_merge(me.carried, found) else self._merge(thread, me.carried)
        if me.carried > found:
            return Thread("walk", "max", 0, me.carried, me.position)
        return self._walk_on(thread, me.position + 1, found)

    def _walk_on(self, thread: int, start: int, bound: int) -> Thread:
        """The per-thread filter: skip to the next key above what last fell off or was peeked, else to the barrier."""
        share = self.shares[thread]
        for position in range(start, len(share)):
            if share[position] > bound:
                if self.peek:
                    return Thread("walk", "load", self.k - 1, share[position], position)
                return Thread("walk", "max", 0, share[position], position)
        member = thread % self.threads
        return Thread("barrier", "load", member) if member < self.k else Thread("done")

    def _merge(self, thread: int, key: int) -> Thread:
        slot = self.first_global_slot(thread % self.threads)
        return Thread("merge", "max", slot, key) if slot < self.k else Thread("done")


def _with(items: tuple[T, ...], at: int, item: T) -> tuple[T, ...]:
    changed = list(items)
    changed[at] = item
    return tuple(changed)
