"""From a plan to the sieve's launches."""

from topklab.core.integers import ceil_div
from topklab.core.problem import Problem
from topklab.kernels.layout import trace_buffer
from topklab.kernels.sieve import large_k
from topklab.kernels.sieve.shapes import (
    WARP,
    Columns,
    LargeK,
    LongRows,
    Plan,
    ShortRows,
    Sieve,
    entry_bytes,
    held_each,
    index_bits,
    shared_bytes,
)
from topklab.kernels.sieve.stages import source, stage
from topklab.runtime.parameters import Address, pointer, u32
from topklab.runtime.program import Kernel, Program, lay_out_scratch


def program(problem: Problem, plan: Plan, traced: bool) -> Program:
    if isinstance(plan, ShortRows):
        return Program([_short_rows(problem, plan, traced)])
    if isinstance(plan, LargeK):
        return large_k.program(problem, plan, traced)
    if isinstance(plan, LongRows) and held_each(problem, plan):
        return Program([_held_rows(problem, plan, traced)])
    if plan.merge is None:
        return Program([_first_launch(problem, plan, None, traced)])
    (candidates,), scratch_bytes = lay_out_scratch(problem.rows * plan.parts * problem.k * entry_bytes(problem))
    first = _first_launch(problem, plan, candidates, traced)
    merge = _long_rows(problem, plan.merge, plan.parts, candidates, traced, merges=True)
    return Program([first, merge], scratch_bytes)


def short_vector(problem: Problem, plan: ShortRows) -> int:
    """Elements per load. A ragged row can end inside any vector."""
    return 1 if problem.ragged else min(problem.axis_vector, plan.each, 8)


def _first_launch(problem: Problem, plan: LongRows | Columns, candidates: Address | None, traced: bool) -> Kernel:
    if isinstance(plan, Columns):
        return _columns(problem, plan, candidates, traced)
    return _long_rows(problem, plan.sieve, plan.parts, candidates, traced, merges=False)


def _short_rows(problem: Problem, plan: ShortRows, traced: bool) -> Kernel:
    kernel = source(
        problem,
        traced,
        "short_rows",
        "short_rows",
        ENTRY=f"u{max(32, 16 * problem.dtype.itemsize)}",
        TEAM=plan.team,
        EACH=plan.each,
        SLOTS_EACH=plan.slots_each,
        WIDTH=short_vector(problem, plan),
        FULL=problem.n == plan.team * plan.each and not problem.ragged,
    )
    return stage(problem, kernel, ceil_div(problem.rows * plan.team, 128), 128, pointer(trace_buffer(traced)))


def _held_rows(problem: Problem, plan: LongRows, traced: bool) -> Kernel:
    sieve = plan.sieve
    kernel = source(
        problem, traced, "held_rows", "held_rows", THREADS=sieve.threads, EACH=held_each(problem, plan), MERGES=False
    )
    settings = {
        "trace": pointer(trace_buffer(traced)),
        "index_bits": u32(index_bits(problem)),
        "cluster_bits": u32(sieve.cluster.bit_length() - 1),
        "capacity": u32(sieve.capacity),
        "sorted": u32(problem.sorted),
    }
    grid = problem.rows * sieve.cluster
    return stage(problem, kernel, grid, sieve.threads, settings, shared_bytes(problem, sieve), sieve.cluster)


def _long_rows(
    problem: Problem, sieve: Sieve, parts: int, candidates: Address | None, traced: bool, merges: bool
) -> Kernel:
    kernel = source(problem, traced, "long_rows", "long_rows", THREADS=sieve.threads, MERGES=merges)
    writes_outputs = merges or parts == 1
    settings = {
        "candidates": pointer(candidates),
        "trace": pointer(trace_buffer(traced)),
        "parts": u32(parts),
        "index_bits": u32(index_bits(problem)),
        "cluster_bits": u32(sieve.cluster.bit_length() - 1),
        "capacity": u32(sieve.capacity),
        "sample_every": u32(sieve.sample_every),
        "sample_rank": u32(sieve.sample_rank),
        "sorted": u32(problem.sorted and writes_outputs),
    }
    grid = problem.rows * (1 if merges else parts) * sieve.cluster
    return stage(problem, kernel, grid, sieve.threads, settings, shared_bytes(problem, sieve), sieve.cluster)


def _columns(problem: Problem, plan: Columns, candidates: Address | None, traced: bool) -> Kernel:
    kernel = source(problem, traced, "columns", "columns", WARPS=plan.warps, STRIDED=True)
    settings = {
        "candidates": pointer(candidates),
        "trace": pointer(trace_buffer(traced)),
        "parts": u32(plan.parts),
        "index_bits": u32(index_bits(problem)),
    }
    grid = ceil_div(problem.rows, WARP) * plan.parts
    return stage(problem, kernel, grid, plan.warps * WARP, settings, shared_bytes(problem, plan))
