"""The planner's rules for Transposed. Their numbers are in columns_policy.py."""

import dataclasses

from topklab.core.integers import ceil_div
from topklab.core.problem import Problem
from topklab.kernels.sieve.columns_policy import Transpose
from topklab.kernels.sieve.launch import program
from topklab.kernels.sieve.plan_types import Columns, LargeK, PlanOnCopy, Transposed
from topklab.kernels.sieve.policy import Scratch
from topklab.kernels.sieve.sizes import BLOCK_SIZES, MAX_PART_LENGTH, entry_bytes, max_capacity
from topklab.kernels.sieve.transposed_problem import transposes_winners


def can_transpose(problem: Problem) -> bool:
    """Whether the rows are full and lie side by side in memory, so that copying them is a coalesced read."""
    if problem.ragged or problem.n > MAX_PART_LENGTH or problem.strides.axis == 1:
        return False
    return problem.strides.inner == 1 and problem.inner >= Transpose.MIN_NEIGHBOURS


def is_quicker(problem: Problem, columns: Columns | None) -> bool:
    """Whether a transposed copy beats the Columns plan. If that is None, the rival is a read with strides."""
    if columns is None:
        is_small = problem.rows * problem.n < Transpose.MIN_ELEMENTS
        return problem.k > (Transpose.MAX_K_OF_SMALL_INPUT if is_small else Transpose.MAX_K_WITH_STRIDES)
    if columns.rows <= Transpose.NARROW_BLOCK:
        has_long_rows = problem.n > Transpose.MAX_ELEMENTS_PER_WINNER_IF_NARROW * problem.k
        return problem.rows < Transpose.MANY_ROWS or not has_long_rows
    has_large_share = problem.n <= Transpose.MAX_ELEMENTS_PER_WINNER[problem.sorted] * problem.k
    return has_large_share and (problem.sorted or columns.rows < Transpose.WIDE_BLOCK)


def with_more_winners(problem: Problem) -> list[Problem]:
    """The problem at each larger k from which the copy may need a LargeK, and so more scratch memory."""
    one_block = max_capacity(problem, BLOCK_SIZES[-1])
    first_ks = (int(Transpose.WINNERS_PER_SURVIVOR * one_block), one_block + 1)
    return [dataclasses.replace(problem, k=k) for k in first_ks if problem.k < k <= problem.n]


def within_scratch_limit(problem: Problem, on_copy: PlanOnCopy) -> Transposed | None:
    """The Transposed plan around `on_copy`, or None if it would need more scratch memory than is allowed.

    The copy is as large as the input, so it fits only beside a large output. A LargeK with buckets gives up some of its
    spare capacity if that makes the plan fit.
    """
    multiple = Scratch.OUTPUT_MULTIPLE_IF_STRIDED if transposes_winners(problem) else Scratch.OUTPUT_MULTIPLE
    limit = problem.input_bytes // Scratch.INPUT_DIVISOR + multiple * problem.output_bytes
    excess_bytes = program(problem, Transposed(on_copy), False).scratch_bytes - limit
    if excess_bytes <= 0:
        return Transposed(on_copy)
    if not (isinstance(on_copy, LargeK) and on_copy.buckets):
        return None
    # Each row has two buffers, and their capacity is rounded up to a multiple of the tiles.
    excess_entries = ceil_div(excess_bytes, 2 * problem.rows * entry_bytes(problem)) + on_copy.buckets.tiles
    capacity = on_copy.capacity - excess_entries
    if capacity < max(problem.k, Transpose.MIN_SHARE_OF_CAPACITY * on_copy.capacity):
        return None
    return Transposed(dataclasses.replace(on_copy, capacity=capacity))
