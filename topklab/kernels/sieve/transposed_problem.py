"""The problem that a Transposed plan hands to the plan inside it."""

import dataclasses

import torch

from topklab.core.integers import ceil_div
from topklab.core.problem import VECTOR_BYTES, Problem, Strides
from topklab.kernels.sieve.plan_types import Plan, Transposed


def contiguous_copy(problem: Problem) -> Problem:
    """The same rows in the same order, but contiguous and aligned, as transpose.cu leaves them in scratch memory."""
    per_vector = VECTOR_BYTES // problem.dtype.itemsize
    row_stride = ceil_div(problem.n, per_vector) * per_vector
    has_several_rows = problem.rows > 1
    return dataclasses.replace(
        problem,
        outer=problem.rows,
        inner=1,
        strides=Strides(row_stride if has_several_rows else 0, 1, 0),
        out_strides=Strides(problem.k if has_several_rows else 0, 1, 0),
        alignment=VECTOR_BYTES,
        index_dtype=torch.int32 if transposes_winners(problem) else problem.index_dtype,
    )


def transposes_winners(problem: Problem) -> bool:
    """Whether the plan needs a last launch that transposes the winners into the outputs.

    It needs none along the last axis of a view such as `x.T`, because the outputs are contiguous there.
    """
    return problem.out_strides.axis != 1


def inner_problem_and_plan(problem: Problem, plan: Plan) -> tuple[Problem, Plan]:
    """The problem and the plan that decide the samples, the bounds and the trace.

    For a Transposed plan they are those of its copy. Any other plan is returned as it is, with its problem.
    """
    return (contiguous_copy(problem), plan.on_copy) if isinstance(plan, Transposed) else (problem, plan)
