"""Turning what a traced kernel or the model found into the sieve's records."""

from typing import NamedTuple

import torch

from topklab.core.keys import signed_key
from topklab.core.problem import Problem, by_row
from topklab.core.trace import Step
from topklab.kernels.layout import Tensors
from topklab.kernels.sieve.launch import program
from topklab.kernels.sieve.records import BlockBounds, Bound, Ranking, Survivors
from topklab.kernels.sieve.shapes import Columns, LargeK, LongRows, Plan, held_each

_NO_KEY = -2  # as TraceRecord in common.cuh, where -1 stands for all ties


class Found(NamedTuple):
    """A part's bound, as in the record, and how many elements reach it."""

    key: int | None
    position: int | None
    survivors: int


def parts_of(problem: Problem, plan: Plan) -> int:
    """How many bounds a row has."""
    if isinstance(plan, LongRows) and held_each(problem, plan):
        return plan.sieve.cluster
    return plan.parts if isinstance(plan, LongRows | Columns) else 1


def part_steps(problem: Problem, plan: Plan, row: int, parts: list[Found]) -> list[Step]:
    steps: list[Step] = []
    if held_each(problem, plan) and len(parts) > 1:
        keys, positions, counts = zip(*parts, strict=True)
        steps.append(BlockBounds(row, keys, positions))
        lowest = min(parts, key=lambda found: (found.key is not None, found.key or 0, -(found.position or 0)))
        parts = [lowest._replace(survivors=sum(counts))]
    for part, (key, position, count) in enumerate(parts):
        reread = key is not None and position is not None and count < problem.k
        if isinstance(plan, LongRows):
            reread |= count > plan.sieve.capacity
        elif isinstance(plan, LargeK) and plan.sample_every:
            reread |= count > plan.capacity
        steps += [Bound(row, part, key, position), Survivors(row, part, count, reread)]
    return steps


def ranking_step(problem: Problem, row: int, indices: list[int]) -> Ranking:
    winners = [index for index in indices if index >= 0]
    return Ranking(row, tuple(winners if problem.sorted else sorted(winners)))


def trace(problem: Problem, plan: Plan, tensors: Tensors) -> list[Step]:
    records = torch.zeros(problem.rows, parts_of(problem, plan), 3, dtype=torch.int64, device=tensors.x.device)
    program(problem, plan, True).run(*tensors, records)
    indices = by_row(tensors.indices, problem, problem.k, problem.out_strides)
    steps: list[Step] = []
    for row, (parts, winners) in enumerate(zip(records.tolist(), indices.flatten(0, 1).tolist(), strict=True)):
        found = [
            Found(None if at == _NO_KEY else signed_key(key % 2**64, problem.dtype), None if at < 0 else at, count)
            for key, at, count in parts
        ]
        steps += part_steps(problem, plan, row, found)
        steps.append(ranking_step(problem, row, winners))
    return steps
