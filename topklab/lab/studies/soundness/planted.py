"""Cascades with one rule broken on purpose. A search that could not catch these would prove nothing.

Each class's docstring is the caption of its panel in the notebook.
"""

from typing import Any, NamedTuple

from topklab.kernels.atomic.stepper import Block, Cascade, Operation, Thread
from topklab.lab.studies.soundness.search import Bounds, Run, Search, search


class _RacyState(NamedTuple):
    slots: tuple[int, ...]
    blocks: tuple[Block, ...]
    loaded: tuple[int | None, ...]  # What each thread has loaded, or None if it has no store pending.


class NonAtomicMax(Cascade):
    """The max on a shared slot is a load, then a store."""

    def start(self) -> Any:
        return _RacyState(*super().start(), (None,) * len(self.shares))

    def step(self, state: Any, thread: int) -> tuple[Any, Operation]:
        number, member = divmod(thread, self.threads)
        block, loaded = state.blocks[number], list(state.loaded)
        me = block.threads[member]
        if (me.phase, me.access) == ("walk", "max"):
            if loaded[thread] is None:
                loaded[thread] = found = block.slots[me.slot]
                return state._replace(loaded=tuple(loaded)), Operation(thread, "load", number, me.slot, 0, found)
            # The store overwrites whatever arrived since the load. So put the loaded key back, and then take the max.
            stale = block._replace(slots=(*block.slots[: me.slot], loaded[thread], *block.slots[me.slot + 1 :]))
            state = state._replace(blocks=(*state.blocks[:number], stale, *state.blocks[number + 1 :]))
            loaded[thread] = None
        after, operation = super().step(state, thread)
        return _RacyState(*after, tuple(loaded)), operation


class MissingBarrier(Cascade):
    """A thread merges its shared slot without waiting for the rest of its block."""

    def barrier_is_open(self, block: Block) -> bool:
        return True


class ShiftedTooFar(Cascade):
    """Shared slot i enters at global slot i + 1."""

    def first_global_slot(self, shared_slot: int) -> int:
        return shared_slot + 1


class FilterByLastKey(Cascade):
    """A thread's filter remembers the key that it inserted, and not the key that fell off."""

    def _walk_on(self, thread: int, start: int, bound: int) -> Thread:
        return super()._walk_on(thread, start, self.shares[thread][start - 1] if start else bound)


class MergeDropsTies(Cascade):
    """The variant's peek also drops a key that only ties with the last global slot."""

    def drops_from_merge(self, key: int, last_global_slot: int) -> bool:
        return key <= last_global_slot


PLANTED: dict[str, tuple[type[Cascade], Bounds]] = {
    "non-atomic max": (NonAtomicMax, Bounds(1, (1, 1), 1)),
    "missing barrier": (MissingBarrier, Bounds(1, (1, 1), 1)),
    "merge shifted too far": (ShiftedTooFar, Bounds(1, (1, 1), 2)),
    "filter by the last key": (FilterByLastKey, Bounds(1, (2, 0), 2)),
    "merge drops ties": (MergeDropsTies, Bounds(1, (1, 1), 2, peek=True, merge_only=True)),
}


def hunt() -> dict[str, Search]:
    return {name: search(bounds, rules) for name, (rules, bounds) in PLANTED.items()}


def timeline(found: Run) -> list[dict[str, Any]]:
    """A run's steps: who did what to which slot, and what every slot then held."""
    state, rows = found.start, []
    for step, thread in enumerate((None, *found.schedule)):
        operation = None
        if thread is not None:
            state, operation = found.cascade.step(state, thread)
        for block, slots in (*enumerate(block.slots for block in state.blocks), (None, state.slots)):
            memory = "global" if block is None else "shared" if len(state.blocks) == 1 else f"block {block}"
            for slot, key in enumerate(slots):
                row = {"step": step, "slot": f"{memory} {slot}", "key": key, "thread": None, "action": ""}
                if operation and (operation.block, operation.slot) == (block, slot):
                    row |= {"thread": thread, "action": _action(found.cascade, operation)}
                rows.append(row)
    return rows


def _action(cascade: Cascade, operation: Operation) -> str:
    if operation.access == "load":
        return f"reads {operation.found}"
    if isinstance(cascade, NonAtomicMax) and operation.block is not None:
        return f"stores {max(operation.offered, operation.found)}"
    return f"max with {operation.offered}"
