"""Turning what a traced kernel or the model found into the sieve's records."""

from typing import NamedTuple

import torch

from topklab.core.keys import signed_key
from topklab.core.problem import Problem, by_row
from topklab.core.trace import Step
from topklab.core.windows import cut_windows
from topklab.kernels.layout import Tensors
from topklab.kernels.sieve.binned_model import plan_of_each_row
from topklab.kernels.sieve.launch import program
from topklab.kernels.sieve.plan_types import BinnedRows, Columns, LargeK, LongRows, Plan, SplitRows
from topklab.kernels.sieve.records import BlockBounds, Bound, Ranking, Split, Survivors
from topklab.kernels.sieve.sizes import held_items_per_thread
from topklab.kernels.sieve.transposed_problem import inner_problem_and_plan

# TraceRecord in common.cuh is three 64-bit words. Its index is negative if the bound has none.
_RECORD_WORDS = 3
_NO_KEY = -2  # the index if there is no bound at all


class Found(NamedTuple):
    """A part's bound, as in the record `Bound`, and how many elements reach it."""

    key: int | None
    position: int | None
    survivors: int


def parts_of(problem: Problem, plan: Plan) -> int:
    """How many bounds a row has."""
    if isinstance(plan, LongRows) and held_items_per_thread(problem, plan):
        return plan.sieve.cluster
    return plan.parts if isinstance(plan, LongRows | Columns) else 1


def part_steps(problem: Problem, plan: Plan, row: int, parts: list[Found]) -> list[Step]:
    """The records of one row's parts."""
    steps: list[Step] = []
    if held_items_per_thread(problem, plan) and len(parts) > 1:
        keys, positions, counts = zip(*parts, strict=True)
        steps.append(BlockBounds(row, keys, positions))
        lowest = min(parts, key=_height_of_bound)
        parts = [lowest._replace(survivors=sum(counts))]
    for part, (key, position, count) in enumerate(parts):
        # A bound without a position is that of ShortRows or of a histogram, which is certain.
        reread = key is not None and position is not None and count < problem.k
        if isinstance(plan, LongRows):
            reread |= count > plan.sieve.capacity
        elif isinstance(plan, BinnedRows) and plan.stream and (position is not None or key is None):
            reread |= count > max(plan.stream.capacity, problem.k)
        elif isinstance(plan, LargeK) and plan.buckets and plan.sample_every:
            reread |= count > plan.capacity
        steps += [Bound(row, part, key, position), Survivors(row, part, count, reread)]
    return steps


def _height_of_bound(found: Found) -> tuple[bool, int, int]:
    """Orders bounds as their entries are ordered, with no bound as the lowest."""
    return found.key is not None, found.key or 0, -(found.position or 0)


def _found_in(record: list[int], dtype: torch.dtype, start: int) -> Found:
    """The kernel counts from the start of the row's window, and the records from the start of the row."""
    key, index, survivors = record
    if index == _NO_KEY:
        return Found(None, None, survivors)
    unsigned_key = key % 2**64  # torch read it as an int64
    return Found(signed_key(unsigned_key, dtype), start + index if index >= 0 else None, survivors)


def ranking_step(problem: Problem, row: int, indices: list[int]) -> Ranking:
    winners = [index for index in indices if index >= 0]
    return Ranking(row, tuple(winners if problem.sorted else sorted(winners)))


def trace(problem: Problem, plan: Plan, tensors: Tensors) -> list[Step]:
    inner_problem, inner_plan = inner_problem_and_plan(problem, plan)
    shape = (problem.rows, parts_of(inner_problem, inner_plan), _RECORD_WORDS)
    records = torch.zeros(shape, dtype=torch.int64, device=tensors.x.device)
    program(problem, plan, True).run(*tensors, records)
    indices = by_row(tensors.indices, problem, problem.k, problem.out_strides)
    starts = [0] * problem.rows
    plans: list[Plan | SplitRows] = [inner_plan] * problem.rows
    if problem.ragged:
        first, lengths = (each.flatten().cpu() for each in cut_windows(problem.width, tensors.starts, tensors.lengths))
        starts, plans = first.tolist(), plan_of_each_row(inner_plan, lengths)
    steps: list[Step] = []
    for row, (parts, winners) in enumerate(zip(records.tolist(), indices.flatten(0, 1).tolist(), strict=True)):
        found = [_found_in(record, problem.dtype, starts[row]) for record in parts]
        row_plan = plans[row]
        steps += [Split(row)] if isinstance(row_plan, SplitRows) else part_steps(inner_problem, row_plan, row, found)
        steps.append(ranking_step(problem, row, winners))
    return steps
