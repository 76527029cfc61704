"""The cascade on the CPU. A trace runs the stepper; a plain call runs one schedule of it in whole-tensor operations."""

import torch

from topklab.core.errors import TraceTooLargeError
from topklab.core.keys import ordered_keys
from topklab.core.problem import Problem
from topklab.core.trace import Step
from topklab.kernels.atomic.plan import AtomicPlan
from topklab.kernels.atomic.records import Observed, log_capacity, records_of
from topklab.kernels.atomic.schedules import SCHEDULES
from topklab.kernels.atomic.stages import EMPTY, Decoder, entries_of, indices_of
from topklab.kernels.atomic.stepper import Cascade

_MAX_STEPPED = 1 << 24  # rows * n * k, which bounds the steps of a trace
_WAVE_GROWTH = 8  # Any factor above 1 gives the same slots.


def model(
    problem: Problem, plan: AtomicPlan, rows: torch.Tensor, lengths: torch.Tensor | None, steps: list[Step] | None
) -> torch.Tensor:
    if steps is not None and rows.numel() * problem.k > _MAX_STEPPED:
        raise TraceTooLargeError(
            f"the atomic model traces one operation at a time, so rows * n * k must be at most {_MAX_STEPPED}, "
            f"not {rows.numel() * problem.k}; trace a smaller input, or a CUDA tensor"
        )
    keys = ordered_keys(rows, problem.largest)
    slots = None
    for stage in plan.stages:
        winners = slots  # of the stage before
        entries = entries_of(stage, keys, winners)
        if lengths is not None:
            entries = entries.masked_fill(torch.arange(problem.n) >= lengths[:, None], EMPTY)
        shares = _shares(entries, plan, rotates=winners is not None)
        if steps is None:
            slots = _merge(_walk(shares.flatten(2).flatten(0, 1), problem.k).unflatten(0, (len(rows), -1)))
            continue
        observed = [_step_through(problem, plan, row) for row in shares]
        slots = torch.tensor([row[-1].slots for row in observed])
        for row in range(len(rows)):
            decode = Decoder(stage, problem.dtype, [] if winners is None else winners[row].tolist())
            steps += records_of(row, decode, observed[row])
    assert slots is not None
    return indices_of(plan.stages[-1], slots)


def _shares(entries: torch.Tensor, plan: AtomicPlan, rotates: bool) -> torch.Tensor:
    """[rows, n] to [rows, blocks, a thread's loads, threads, vector], padded with EMPTY."""
    padding = entries.new_full((len(entries), -entries.shape[1] % (plan.blocks * plan.tile)), EMPTY)
    tiles = torch.cat((entries, padding), 1).reshape(
        len(entries), -1, plan.blocks, plan.loads, plan.threads, plan.vector
    )
    trips = torch.arange(tiles.shape[1])
    owned = (torch.arange(plan.blocks)[:, None] - trips * rotates) % plan.blocks  # as Walker::walk assigns them
    return tiles[:, trips, owned].flatten(2, 3)


def _step_through(problem: Problem, plan: AtomicPlan, shares: torch.Tensor) -> list[Observed]:
    by_thread = shares.transpose(1, 2).reshape(plan.blocks * plan.threads, -1)
    cascade = Cascade(tuple(map(tuple, by_thread.tolist())), plan.threads, problem.k, EMPTY, plan.peek)
    observed = [Observed((), [0] * problem.k, [0] * problem.k, []) for _ in range(plan.blocks + 1)]
    capacity = log_capacity(problem, plan)
    for state, operation, rivals in cascade.steps(SCHEDULES[plan.schedule](plan.seed)):  # noqa: B007
        thread, access, block, slot, offered, found = operation
        if access == "max":
            seen = observed[-1 if block is None else block]
            seen.visits[slot] += 1
            seen.rivals[slot] += rivals
            if len(seen.log) < capacity:
                seen.log.append((thread, slot, offered, found, rivals))
    final = [*(block.slots for block in state.blocks), state.slots]
    return [seen._replace(slots=slots) for seen, slots in zip(observed, final, strict=True)]


def _visit(slot: torch.Tensor, offers: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Atomic maxes on one slot, one after another, are a running maximum. Returns the slot and what is carried on."""
    found = torch.cat((slot, offers), 1).cummax(1).values
    return found[:, -1:], torch.minimum(found[:, :-1], offers)


def _walk(shares: torch.Tensor, k: int) -> torch.Tensor:
    """[blocks, share] to [blocks, k]. Entries come in growing waves, and the last slot filters each wave."""
    slots = [shares.new_full((len(shares), 1), EMPTY)] * k
    start = 0
    while start < shares.shape[1]:
        end = _WAVE_GROWTH * max(start, k)
        wave = shares[:, start:end]
        start = end
        passed = wave > slots[-1]
        places = passed.cumsum(1) * passed  # from 1; all that the filter stops goes to place 0
        offers = wave.new_full((len(wave), int(places.max()) + 1), EMPTY).scatter_(1, places, wave)[:, 1:]
        for slot in range(k):
            slots[slot], offers = _visit(slots[slot], offers)
    return torch.cat(slots, 1)


def _merge(block_slots: torch.Tensor) -> torch.Tensor:
    """[rows, blocks, k] to [rows, k]. Each block's entry number i joins at global slot i."""
    empty = block_slots.new_full((len(block_slots), 1), EMPTY)
    slots = []
    carried = empty[:, :0]
    for joining in block_slots.unbind(2):
        slot, carried = _visit(empty, torch.cat((carried, joining), 1))
        slots.append(slot)
    return torch.cat(slots, 1)
