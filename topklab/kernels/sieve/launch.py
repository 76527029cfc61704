"""From a plan to the sieve's launches."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch

from topklab.core.integers import ceil_div
from topklab.core.keys import dtype_name
from topklab.core.problem import Problem
from topklab.kernels import layout
from topklab.kernels.sieve.plan import (
    WARP,
    Columns,
    LargeK,
    LongRows,
    Plan,
    ShortRows,
    Sieve,
    entry_bytes,
    ranking_bytes,
    shared_bytes,
)
from topklab.kernels.variant import Tensors
from topklab.runtime.launcher import Launch
from topklab.runtime.nvrtc import CudaSource

_HERE = Path(__file__).parent
_DIGIT_BITS, _SORT_TILE = 11, 2048  # as in large_k.cuh and large_k_sort.cu
EARLY = True
EXTRA = {"ADMIT": 1}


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
            "TRACED": traced,
        }
        return CudaSource.of(
            _HERE / f"{file}.cu", name, **{f"PLAN_{macro}": value for macro, value in (common | macros | EXTRA).items()}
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
                EARLY,
            ),
            (0 if trace is None else trace.data_ptr(), *s.settings),
        )
        for s in stages
    ]
    shape = layout.layout(problem)
    *offsets, scratch_bytes = (sum(ceil_div(size, 16) * 16 for size in buffers[:i]) for i in range(len(buffers) + 1))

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
    entry = f"u{max(32, 16 * problem.dtype.itemsize)}"
    shape = {"TEAM": plan.team, "EACH": plan.each, "SLOTS_EACH": plan.slots_each, "WIDTH": short_vector(problem, plan)}
    return Stage(source("short_rows", "short_rows", ENTRY=entry, **shape), ceil_div(problem.rows * plan.team, 128), 128)


def _long_rows(problem: Problem, sieve: Sieve, parts: int, merges: bool, source: _Source) -> Stage:
    shape = {"THREADS": sieve.threads, "EACH": sieve.each, "IN_FLIGHT": sieve.in_flight, "CLUSTERED": sieve.cluster > 1}
    in_order = problem.sorted and (merges or parts == 1)
    return Stage(
        source("long_rows", "long_rows", MERGES=merges, **shape),
        problem.rows * (1 if merges else parts) * sieve.cluster,
        sieve.threads,
        "IIIIIII",
        (
            parts,
            sieve.cluster,
            _index_bits(problem),
            sieve.sample_every,
            sieve.sample_rank,
            sieve.prefetch_lines,
            in_order,
        ),
        shared_bytes(problem, sieve),
        sieve.cluster,
    )


def _columns(problem: Problem, plan: Columns, source: _Source) -> Stage:
    return Stage(
        source("columns", "columns", WARPS=plan.warps, PREFETCH=plan.prefetch, STRIDED=True),
        ceil_div(problem.rows, WARP) * plan.parts,
        plan.warps * WARP,
        "II",
        (plan.parts, _index_bits(problem)),
        shared_bytes(problem, plan),
    )


def _large_k(problem: Problem, plan: LargeK, source: _Source) -> Program:
    def stage(
        file: str, step: str, parts: int, number: int = 0, last: bool = False, threads: int = 256, shared: int = 0
    ) -> Stage:
        name = f"large_k_{step}"
        settings = (plan.capacity, _index_bits(problem), plan.sample_every, plan.sample_rank, parts, number, last)
        kernel = source(f"large_k_{file}", name, KERNEL=name, STEP=step, THREADS=threads)
        return Stage(kernel, problem.rows * parts, threads, "qIIIIII", settings, shared)

    entry, tiles = entry_bytes(problem), ceil_div(problem.k, _SORT_TILE)
    key_bits = 8 * problem.dtype.itemsize
    digits = ceil_div(key_bits + _index_bits(problem), _DIGIT_BITS)
    merges = (tiles - 1).bit_length()
    stages = [stage("select", "guess", 1, threads=1024, shared=ranking_bytes(problem, 4096))]
    if plan.sample_every:
        stages.append(stage("select", "filter", plan.parts))
    stages += [stage("select", "narrow", plan.select_parts, digit) for digit in range(digits)]
    stages.append(stage("select", "gather", plan.select_parts, last=not problem.sorted))
    if problem.sorted:
        stages.append(stage("sort", "sort_tiles", tiles, last=merges == 0))
        stages += [stage("sort", "merge_runs", tiles, merge, merge == merges - 1) for merge in range(merges)]
    state = ((1 << _DIGIT_BITS) + 16) * entry // 2
    per_row = (state, plan.capacity * entry, problem.k * entry * problem.sorted)
    return Program(stages, tuple(problem.rows * size for size in per_row))
