"""From a plan to the sieve's launches."""

from topklab.core.integers import ceil_div
from topklab.core.problem import Problem
from topklab.kernels.layout import trace_buffer
from topklab.kernels.sieve import binned_launch, large_k_launch, short_launch, tiers_launch, transposed_launch
from topklab.kernels.sieve.plan_types import (
    BinnedRows,
    Columns,
    LargeK,
    LongRows,
    Plan,
    ShortRows,
    Sieve,
    Tiers,
    Transposed,
)
from topklab.kernels.sieve.sizes import (
    column_buckets,
    column_capacity,
    entry_bytes,
    held_items_per_thread,
    index_bits,
    shared_bytes,
)
from topklab.kernels.sieve.stages import source, stage
from topklab.kernels.sieve.transposed_problem import contiguous_copy
from topklab.runtime.parameters import Address, pointer, u32
from topklab.runtime.program import Kernel, Program, lay_out_scratch


def program(problem: Problem, plan: Plan, traced: bool) -> Program:
    if isinstance(plan, Transposed):
        on_copy = program(contiguous_copy(problem), plan.on_copy, traced)
        return transposed_launch.with_transposes(problem, on_copy)
    if isinstance(plan, ShortRows):
        return Program([short_launch.kernel(problem, plan, traced)])
    if isinstance(plan, BinnedRows):
        make = binned_launch.kernel if plan.rounds == 1 else binned_launch.in_rounds
        return Program([make(problem, plan, traced)])
    if isinstance(plan, Tiers):
        return tiers_launch.program(problem, plan, traced)
    if isinstance(plan, LargeK):
        return large_k_launch.program(problem, plan, traced)
    if isinstance(plan, LongRows) and held_items_per_thread(problem, plan):
        return Program([_held_rows(problem, plan, traced)])
    if plan.merge is None:
        return Program([_first_launch(problem, plan, None, traced)])
    (candidates,), scratch_bytes = lay_out_scratch(problem.rows * plan.parts * problem.k * entry_bytes(problem))
    first = _first_launch(problem, plan, candidates, traced)
    merge = _long_rows(problem, plan.merge, plan.parts, candidates, traced, merges=True)
    return Program([first, merge], scratch_bytes)


def _first_launch(problem: Problem, plan: LongRows | Columns, candidates: Address | None, traced: bool) -> Kernel:
    if isinstance(plan, Columns):
        return _columns(problem, plan, candidates, traced)
    return _long_rows(problem, plan.sieve, plan.parts, candidates, traced, merges=False)


def _held_rows(problem: Problem, plan: LongRows, traced: bool) -> Kernel:
    sieve = plan.sieve
    items = held_items_per_thread(problem, plan)
    kernel = source(
        problem, traced, "held_rows", "held_rows", THREADS=sieve.threads, ITEMS_PER_THREAD=items, MERGES=False
    )
    settings = {
        "trace": pointer(trace_buffer(traced)),
        "index_bits": u32(index_bits(problem)),
        "log2_cluster_blocks": u32(sieve.cluster.bit_length() - 1),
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
        "log2_cluster_blocks": u32(sieve.cluster.bit_length() - 1),
        "capacity": u32(sieve.capacity),
        "sample_every": u32(sieve.sample_every),
        "sample_rank": u32(sieve.sample_rank),
        "sorted": u32(problem.sorted and writes_outputs),
    }
    grid = problem.rows * (1 if merges else parts) * sieve.cluster
    return stage(problem, kernel, grid, sieve.threads, settings, shared_bytes(problem, sieve), sieve.cluster)


def _columns(problem: Problem, plan: Columns, candidates: Address | None, traced: bool) -> Kernel:
    sizes = {"WARPS": plan.warps, "ROWS": plan.rows, "BUCKETS": column_buckets(plan)}
    kernel = source(problem, traced, "columns", "columns", STRIDED=True, **sizes)
    settings = {
        "candidates": pointer(candidates),
        "trace": pointer(trace_buffer(traced)),
        "parts": u32(plan.parts),
        "index_bits": u32(index_bits(problem)),
        "capacity": u32(column_capacity(problem, plan)),
        "sorted": u32(problem.sorted and plan.parts == 1),
    }
    grid = ceil_div(problem.rows, plan.rows) * plan.parts
    return stage(problem, kernel, grid, plan.threads, settings, shared_bytes(problem, plan))
