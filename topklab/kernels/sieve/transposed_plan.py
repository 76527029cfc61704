"""The planner's rules for Transposed. Their numbers are in columns_policy.py."""

from topklab.core.problem import Problem
from topklab.kernels.sieve.columns_policy import Transpose
from topklab.kernels.sieve.launch import program
from topklab.kernels.sieve.plan_types import Columns, Transposed
from topklab.kernels.sieve.policy import Scratch
from topklab.kernels.sieve.sizes import MAX_PART_LENGTH
from topklab.kernels.sieve.transposed_problem import transposes_winners


def has_neighbours(problem: Problem) -> bool:
    """Whether the rows are full and lie side by side in memory, so that copying them is a coalesced read."""
    if problem.ragged or problem.n > MAX_PART_LENGTH or problem.strides.axis == 1:
        return False
    return problem.strides.inner == 1 and problem.inner >= Transpose.MIN_NEIGHBOURS


def is_quicker(problem: Problem, columns: Columns | None) -> bool:
    """Whether the copy beats that plan or, without one, reading each row with strides."""
    if columns is None:
        is_small = problem.rows * problem.n < Transpose.MIN_ELEMENTS
        return problem.k > (Transpose.MAX_K_OF_SMALL_INPUT if is_small else Transpose.MAX_K_WITH_STRIDES)
    if columns.rows <= Transpose.NARROW_BLOCK:
        has_long_rows = problem.n > Transpose.MAX_ELEMENTS_PER_WINNER_IF_NARROW * problem.k
        return problem.rows < Transpose.MANY_ROWS or not has_long_rows
    has_large_share = problem.n <= Transpose.MAX_ELEMENTS_PER_WINNER[problem.sorted] * problem.k
    return has_large_share and (problem.sorted or columns.rows < Transpose.WIDE_BLOCK)


def is_affordable(problem: Problem, plan: Transposed) -> bool:
    """The copy is as large as the input, so the limit on scratch memory allows it only beside a large output."""
    multiple = Scratch.OUTPUT_MULTIPLE_IF_STRIDED if transposes_winners(problem) else Scratch.OUTPUT_MULTIPLE
    limit = problem.input_bytes // Scratch.INPUT_DIVISOR + multiple * problem.output_bytes
    return program(problem, plan, False).scratch_bytes <= limit
