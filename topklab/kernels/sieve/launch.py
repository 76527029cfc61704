"""From a plan to the sieve's launches."""

import functools
from collections.abc import Callable

import torch

from topklab.core.integers import ceil_div
from topklab.core.problem import Problem
from topklab.kernels import layout
from topklab.kernels.one_launch import OneLaunch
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
from topklab.kernels.sieve.stages import Program, Stage, source
from topklab.kernels.variant import Tensors
from topklab.runtime.launcher import Launch
from topklab.runtime.nvrtc import CudaSource

_Source = Callable[..., CudaSource]


def program(problem: Problem, plan: Plan, traced: bool) -> Program:
    kernel = functools.partial(source, problem, traced)
    if isinstance(plan, ShortRows):
        return Program([_short_rows(problem, plan, kernel)])
    if isinstance(plan, LongRows) and (each := held_each(problem, plan)):
        return Program([_held_rows(problem, plan.sieve, each, kernel)])
    if isinstance(plan, LargeK):
        return large_k.program(problem, plan, traced)
    if isinstance(plan, LongRows):
        stages = [_long_rows(problem, plan.sieve, plan.parts, False, kernel)]
    else:
        stages = [_columns(problem, plan, kernel)]
    if plan.merge is None:
        return Program(stages, (0,))
    stages.append(_long_rows(problem, plan.merge, plan.parts, True, kernel))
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
    if not scratch_bytes:
        launch, settings = launches[0]
        return OneLaunch(launch, *shape, *offsets, *settings)

    def run(tensors: Tensors) -> None:
        # From torch's allocator, which keeps streams and captured graphs apart.
        scratch = tensors.values.new_empty(scratch_bytes, dtype=torch.uint8)
        addresses = [scratch.data_ptr() + offset for offset in offsets]
        pointers = layout.pointers(tensors)
        for launch, settings in launches:
            launch(*pointers, *shape, *addresses, *settings)

    return run


def short_vector(problem: Problem, plan: ShortRows) -> int:
    """Elements per load. A ragged row can end inside any vector."""
    return 1 if problem.ragged else min(problem.axis_vector, plan.each, 8)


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


def _held_rows(problem: Problem, sieve: Sieve, each: int, source: _Source) -> Stage:
    return Stage(
        source("held_rows", "held_rows", THREADS=sieve.threads, EACH=each, MERGES=False),
        problem.rows * sieve.cluster,
        sieve.threads,
        "IIII",
        (index_bits(problem), sieve.cluster.bit_length() - 1, sieve.capacity, problem.sorted),
        shared_bytes(problem, sieve),
        sieve.cluster,
    )


def _long_rows(problem: Problem, sieve: Sieve, parts: int, merges: bool, source: _Source) -> Stage:
    sharing = (parts, index_bits(problem), sieve.cluster.bit_length() - 1)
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
        (plan.parts, index_bits(problem)),
        shared_bytes(problem, plan),
    )
