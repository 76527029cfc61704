"""From a Transposed plan to its launches. transpose.cu has a picture of them."""

from topklab.core.integers import ceil_div
from topklab.core.problem import Problem
from topklab.kernels.sieve.stages import source, stage, with_tensors
from topklab.kernels.sieve.transposed_problem import contiguous_copy, transposes_winners
from topklab.runtime.parameters import Address, i64, pointer
from topklab.runtime.program import Kernel, Program, lay_out_scratch

# These three are as in transpose.cu.
_THREADS = 128
_TILE_ROWS = 32
_TILE_POSITIONS = 64


def with_transposes(problem: Problem, on_copy: Program) -> Program:
    """The whole program, given the one that selects from `contiguous_copy(problem)`."""
    copy = contiguous_copy(problem)
    itemsize = problem.dtype.itemsize
    winner_count = problem.rows * problem.k if transposes_winners(problem) else 0
    copy_bytes = max(problem.rows * copy.strides.outer, problem.n) * itemsize  # A single row has the stride 0.
    # The selecting kernels expect their own scratch memory at the start.
    sizes = (on_copy.scratch_bytes, copy_bytes, winner_count * itemsize, winner_count * copy.index_dtype.itemsize)
    (_, rows, values, indices), scratch_bytes = lay_out_scratch(*sizes)

    tensors = {"input": pointer(rows)}
    last = []
    if transposes_winners(problem):
        tensors |= {"values": pointer(values), "indices": pointer(indices)}
        last.append(_transpose(problem, "transpose_winners", problem.k, values, indices, row_stride=problem.k))
    first = _transpose(problem, "transpose_rows", problem.n, rows, None, row_stride=copy.strides.outer)
    selecting = [with_tensors(kernel, tensors) for kernel in on_copy.stages]
    return Program([first, *selecting, *last], scratch_bytes)


def tile_count(rows: int, length: int) -> int:
    """The blocks that transpose so many rows of this length."""
    return ceil_div(rows, _TILE_ROWS) * ceil_div(length, _TILE_POSITIONS)


def _transpose(
    problem: Problem, name: str, length: int, values: Address, indices: Address | None, row_stride: int
) -> Kernel:
    # It only moves bits, so one kernel serves every order and direction, traced or not.
    kernel = source(problem, False, "transpose", name, LARGEST=True, MAGNITUDE=False)
    settings = {"values": pointer(values), "indices": pointer(indices), "row_stride": i64(row_stride)}
    return stage(problem, kernel, tile_count(problem.rows, length), _THREADS, settings)
