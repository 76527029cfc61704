"""Turning what a traced kernel or the model found into the sieve's records."""

import torch

from topklab.core.keys import signed_key
from topklab.core.problem import Problem
from topklab.core.trace import Step
from topklab.kernels.sieve.launch import prepare
from topklab.kernels.sieve.records import Bound, Ranking, Survivors
from topklab.kernels.sieve.shapes import Columns, LargeK, LongRows, Plan
from topklab.kernels.variant import Tensors

_ALL_TIES, _NO_KEY = -1, -2  # as TraceRecord in common.cuh


def parts_of(plan: Plan) -> int:
    """How many bounds a row has."""
    return plan.parts if isinstance(plan, LongRows | Columns) else 1


def part_steps(
    problem: Problem, plan: Plan, row: int, part: int, key: int | None, index: int | None, count: int
) -> list[Step]:
    capacity = plan.sieve.capacity if isinstance(plan, LongRows) else count
    if isinstance(plan, LargeK) and plan.sample_every:
        capacity = plan.capacity
    reread = count > capacity or (key is not None and index is not None and count < problem.k)
    return [Bound(row, part, key, index), Survivors(row, part, count, reread)]


def ranking_step(problem: Problem, row: int, indices: list[int]) -> Ranking:
    winners = [index for index in indices if index >= 0]
    return Ranking(row, tuple(winners if problem.sorted else sorted(winners)))


def trace(problem: Problem, plan: Plan, tensors: Tensors) -> list[Step]:
    records = torch.zeros(problem.rows, parts_of(plan), 3, dtype=torch.int64, device=tensors.x.device)
    prepare(problem, plan, records)(tensors)
    strides = problem.out_strides
    indices = tensors.indices.as_strided(
        (problem.outer, problem.inner, problem.k), (strides.outer, strides.inner, strides.axis)
    )
    steps: list[Step] = []
    for row, (parts, winners) in enumerate(zip(records.tolist(), indices.flatten(0, 1).tolist(), strict=True)):
        for part, (key, index, count) in enumerate(parts):
            bound = None if index == _NO_KEY else signed_key(key % 2**64, problem.dtype)
            steps += part_steps(
                problem, plan, row, part, bound, None if index in (_ALL_TIES, _NO_KEY) else index, count
            )
        steps.append(ranking_step(problem, row, winners))
    return steps
