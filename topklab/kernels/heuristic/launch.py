"""Starting the kernels of a plan."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from topklab.core.errors import require
from topklab.core.integers import ceil_div
from topklab.core.keys import bits_of, worst_value
from topklab.core.problem import VECTOR_BYTES, Problem
from topklab.core.trace import Step
from topklab.kernels.heuristic.plan import TilePlan, grid_of, part_of, sizes_of, slots_of, strides_of
from topklab.kernels.heuristic.records import steps_of
from topklab.kernels.heuristic.rules import MOST_SPLITS
from topklab.kernels.tile_entries import entry_bits
from topklab.kernels.variant import Tensors

_MERGED_SLOTS = 4  # per program: with every part, two searches for each of 128 threads


def prepare(problem: Problem, plan: TilePlan) -> Callable[..., None]:
    """The runner. After the tensors it also takes the two buffers of a trace."""
    require("triton", "triton")
    from topklab.kernels.heuristic import kernels

    sizes, grid, bits = sizes_of(problem), grid_of(problem, plan), entry_bits(problem.dtype, problem.n)
    filler = bits_of(torch.tensor(worst_value(problem.dtype, problem.largest), dtype=problem.dtype, device="cpu"))
    strides = (*strides_of(problem), *strides_of(problem, output=True))
    layout = (problem.k, sizes.x, sizes.y, *strides, grid.r, filler.item())
    select = functools.partial(
        kernels.select[(math.prod(grid),)],
        n=problem.n,
        part=part_of(problem, plan),
        largest=int(problem.largest),
        BITS=bits,
        **_constants(problem, plan),
    )
    merge = kernels.merge_parts[(problem.rows * grid.r, ceil_div(problem.k, _MERGED_SLOTS))]
    scratch = (ceil_div(bits, 64), problem.rows, grid.r, problem.k)

    def run(tensors: Tensors, running: torch.Tensor | None = None, origins: torch.Tensor | None = None) -> None:
        x = tensors.x
        partials = x.new_empty(scratch, dtype=torch.int32 if bits == 32 else torch.int64) if grid.r > 1 else None
        memory = (x, bits_of(tensors.values), tensors.indices, partials)
        select(*memory, running, *layout, tensors.lengths)
        if partials is not None:
            merge(*memory, origins, *layout, _MERGED_SLOTS, MOST_SPLITS, bits)

    return run


def trace(problem: Problem, plan: TilePlan, tensors: Tensors) -> list[Step]:
    tiles, split = ceil_div(problem.n, plan.r_block), grid_of(problem, plan).r > 1
    running = tensors.x.new_empty((problem.rows, tiles, problem.k), dtype=torch.int32)
    origins = running.new_empty((problem.rows, problem.k)) if split else None
    prepare(problem, plan)(tensors, running, origins)
    return steps_of(problem, plan, running.cpu(), None if origins is None else origins.cpu())


def _constants(problem: Problem, plan: TilePlan) -> dict[str, Any]:
    strides = strides_of(problem)
    unit = "r" if strides.r == 1 else "x" if strides.x == 1 and problem.inner > 1 else ""
    vector = {"r": problem.axis_vector, "x": problem.inner_vector, "": 1}[unit]
    return {
        "X": plan.x_block,
        "Y": plan.y_block,
        "R": plan.r_block,
        "K": slots_of(problem),
        "UNIT": unit,
        "VECTOR": vector if vector * problem.dtype.itemsize == VECTOR_BYTES else 1,
        "PERSISTENT": bool(plan.persistent),
        "NETWORK": bool(plan.network),
        "TILES": plan.tiles,
        "STAGES": plan.stages,
        "num_warps": plan.warps,
        "num_stages": 1,
    }
