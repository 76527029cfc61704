"""From a plan to the sieve's launches."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch

from topklab.core.integers import ceil_div
from topklab.core.keys import dtype_name
from topklab.core.problem import Problem
from topklab.kernels import layout
from topklab.kernels.one_launch import OneLaunch
from topklab.kernels.sieve.shapes import (
    GUESS_THREADS,
    WARP,
    Columns,
    LargeK,
    LongRows,
    Plan,
    ShortRows,
    Sieve,
    block_bytes,
    entry_bytes,
    most_capacity,
    shared_bytes,
)
from topklab.kernels.variant import Tensors
from topklab.runtime.launcher import Launch
from topklab.runtime.nvrtc import CudaSource

_HERE = Path(__file__).parent
_DIGIT_BITS, _SORT_THREADS = 11, 512  # as in large_k.cuh and large_k_sort.cu


class Stage(NamedTuple):
    """One launch. Its last parameter is a struct: the scratch buffers' addresses, the trace's, then `settings`."""

    source: CudaSource
    grid: int
    threads: int
    codes: str = ""  # of `settings`
    settings: tuple[int, ...] = ()
    shared_bytes: int = 0
    cluster: int = 1


class Program(NamedTuple):
    stages: list[Stage]
    buffers: tuple[int, ...] = ()  # bytes of each scratch buffer


def program(problem: Problem, plan: Plan, traced: bool) -> Program:
    def source(file: str, name: str, **macros: int | str) -> CudaSource:
        common: dict[str, int | str] = {
            "FORMAT": dtype_name(problem.dtype),
            "LARGEST": problem.largest,
            "ENTRY": f"u{8 * entry_bytes(problem)}",
            "STRIDED": problem.strides.axis != 1,
            "PLAIN": problem.inner == problem.strides.axis == problem.out_strides.axis == 1 and not problem.ragged,
            "TRACED": traced,
        }
        return CudaSource.of(
            _HERE / f"{file}.cu", name, **{f"PLAN_{macro}": value for macro, value in (common | macros).items()}
        )

    if isinstance(plan, ShortRows):
        return Program([_short_rows(problem, plan, source)])
    if isinstance(plan, LargeK):
        return _large_k(problem, plan, source)
    if isinstance(plan, LongRows):
        stages = [_long_rows(problem, plan.sieve, plan.parts, False, source)]
    else:
        stages = [_columns(problem, plan, source)]
    if plan.merge is None:
        return Program(stages, (0,))
    stages.append(_long_rows(problem, plan.merge, plan.parts, True, source))
    return Program(stages, (problem.rows * plan.parts * problem.k * entry_bytes(problem),))


def prepare(problem: Problem, plan: Plan, trace: torch.Tensor | None = None) -> Callable[[Tensors], None]:
    stages, buffers = program(problem, plan, trace is not None)
    launches = [
        (
            Launch(
                s.source,
                f"{layout.SIGNATURE} {'P' * len(buffers)}P{s.codes}",
                s.grid,
                s.threads,
                s.shared_bytes,
                s.cluster,
                early=True,
            ),
            (0 if trace is None else trace.data_ptr(), *s.settings),
        )
        for s in stages
    ]
    shape = layout.layout(problem)
    *offsets, scratch_bytes = (sum(ceil_div(size, 16) * 16 for size in buffers[:i]) for i in range(len(buffers) + 1))
    if len(launches) == 1 and not scratch_bytes:
        launch, settings = launches[0]
        return OneLaunch(launch, *shape, *offsets, *settings)

    def run(tensors: Tensors) -> None:
        addresses = offsets
        if scratch_bytes:  # from torch's allocator, which keeps streams and captured graphs apart
            scratch = tensors.values.new_empty(scratch_bytes, dtype=torch.uint8)
            addresses = [scratch.data_ptr() + offset for offset in offsets]
        pointers = layout.pointers(tensors)
        for launch, settings in launches:
            launch(*pointers, *shape, *addresses, *settings)

    return run


_Source = Callable[..., CudaSource]


def short_vector(problem: Problem, plan: ShortRows) -> int:
    """Elements per load. A ragged row can end inside any vector."""
    return 1 if problem.ragged else min(problem.axis_vector, plan.each, 8)


def _index_bits(problem: Problem) -> int:
    return problem.n.bit_length()


def _short_rows(problem: Problem, plan: ShortRows, source: _Source) -> Stage:
    kernel = source(
        "short_rows",
        "short_rows",
        ENTRY=f"u{max(32, 16 * problem.dtype.itemsize)}",
        TEAM=plan.team,
        EACH=plan.each,
        SLOTS_EACH=plan.slots_each,
        WIDTH=short_vector(problem, plan),
        FULL=problem.n == plan.team * plan.each and not problem.ragged,
    )
    return Stage(kernel, ceil_div(problem.rows * plan.team, 128), 128)


def _long_rows(problem: Problem, sieve: Sieve, parts: int, merges: bool, source: _Source) -> Stage:
    sharing = (parts, _index_bits(problem), sieve.cluster.bit_length() - 1)
    in_order = problem.sorted and (merges or parts == 1)
    return Stage(
        source("long_rows", "long_rows", THREADS=sieve.threads, MERGES=merges),
        problem.rows * (1 if merges else parts) * sieve.cluster,
        sieve.threads,
        "IIIIIII",
        (*sharing, sieve.capacity, sieve.sample_every, sieve.sample_rank, in_order),
        shared_bytes(problem, sieve),
        sieve.cluster,
    )


def _columns(problem: Problem, plan: Columns, source: _Source) -> Stage:
    return Stage(
        source("columns", "columns", WARPS=plan.warps, STRIDED=True),
        ceil_div(problem.rows, WARP) * plan.parts,
        plan.warps * WARP,
        "II",
        (plan.parts, _index_bits(problem)),
        shared_bytes(problem, plan),
    )


def _large_k(problem: Problem, plan: LargeK, source: _Source) -> Program:
    def stage(step: str, parts: int, number: int = 0, last: bool = False, shared: int = 0) -> Stage:
        sorts = step in ("sort_tiles", "merge_runs")
        threads = _SORT_THREADS if sorts else GUESS_THREADS if step == "guess" else 256
        name = f"large_k_{step}"
        kernel = source("large_k_sort" if sorts else "large_k_select", name, KERNEL=name, STEP=step, THREADS=threads)
        settings = (plan.capacity, _index_bits(problem), plan.sample_every, plan.sample_rank, parts, number, last)
        return Stage(kernel, problem.rows * parts, threads, "qIIIIII", settings, shared)

    entry, tile = entry_bytes(problem), most_capacity(problem, _SORT_THREADS)
    digits = ceil_div(8 * problem.dtype.itemsize + _index_bits(problem), _DIGIT_BITS)
    tiles = ceil_div(problem.k, tile)
    merges = (tiles - 1).bit_length()
    stages = [stage("guess", 1, shared=block_bytes(problem, GUESS_THREADS, GUESS_THREADS))]
    if plan.sample_every:
        stages.append(stage("filter", plan.parts))
    stages += [stage("narrow", plan.select_parts, digit) for digit in range(digits)]
    stages.append(stage("gather", plan.select_parts, last=not problem.sorted))
    if problem.sorted:
        stages.append(stage("sort_tiles", tiles, last=tiles == 1, shared=block_bytes(problem, _SORT_THREADS, tile)))
        stages += [stage("merge_runs", tiles, merge, merge == merges - 1) for merge in range(merges)]
    state = ((1 << _DIGIT_BITS) + 16) * entry // 2
    per_row = (state, plan.capacity * entry, problem.k * entry * problem.sorted)
    return Program(stages, tuple(problem.rows * size for size in per_row))
