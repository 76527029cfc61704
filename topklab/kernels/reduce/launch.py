"""Compiling a blueprint, and launching it with a plan's settings."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from topklab.core.keys import dtype_name
from topklab.core.problem import VECTOR_BYTES, Problem
from topklab.core.trace import Step
from topklab.kernels import layout
from topklab.kernels.reduce import records
from topklab.kernels.reduce.blueprint import WIDENED, Blueprint, Instruction, ReducePlan
from topklab.kernels.reduce.limits import most_threads
from topklab.kernels.reduce.plan import launches
from topklab.kernels.variant import Runner, Tensors
from topklab.runtime.launcher import Launch
from topklab.runtime.nvrtc import CudaSource

_KERNEL = Path(__file__).with_name("reduce.cu")
_SIGNATURE = f"{layout.SIGNATURE} PPIIIII"  # and Teams


def sources(instruction: Instruction, problem: Problem, made: ReducePlan, traced: bool) -> list[CudaSource]:
    return [
        CudaSource.of(
            _KERNEL,
            "reduce",
            FORMAT=dtype_name(problem.dtype),
            LARGEST=problem.largest,
            EXTREME=instruction.extreme,
            WRITES_VALUES=instruction.values,
            WIDENS=instruction.widens,
            INDEX_BYTES=problem.index_dtype.itemsize * instruction.indices,
            PERPENDICULAR=blueprint.outputs > 1,
            WIDTH=blueprint.width,
            STORE_WIDTH=store_width(instruction, problem, blueprint),
            LOADS=blueprint.loads,
            SLOTS=blueprint.slots,
            UNROLLED=blueprint.unrolled,
            ACCUMULATOR_BITS=blueprint.accumulator_bits,
            ADDRESS_BITS=blueprint.address_bits,
            CHECKED=blueprint.checked,
            MOST_THREADS=most_threads(problem, blueprint),
            MERGES_PARTS=number > 0,
            TRACED=traced,
        )
        for number, blueprint in enumerate(launch.blueprint for launch in launches(problem, made))
    ]


def store_width(instruction: Instruction, problem: Problem, blueprint: Blueprint) -> int:
    """Neighbouring outputs per store: as many as suit the values and the indices alike."""
    value_dtype = WIDENED[problem.dtype] if instruction.widens else problem.dtype
    widest = max(value_dtype.itemsize * instruction.values, problem.index_dtype.itemsize * instruction.indices)
    outer, axis, inner = problem.out_strides
    return math.gcd(blueprint.outputs, VECTOR_BYTES // widest, outer, axis * (problem.k > 1)) if inner == 1 else 1


def prepare(instruction: Instruction, problem: Problem, made: ReducePlan) -> Runner:
    return _runner(instruction, problem, made, ())


def trace(instruction: Instruction, problem: Problem, made: ReducePlan, tensors: Tensors) -> list[Step]:
    records.check_size(problem, made)
    along, plans = made.blueprint.along, launches(problem, made)
    paths = [records.levels(launch, number > 0) for number, launch in enumerate(plans)]
    buffers = [
        tensors.x.new_zeros((problem.rows, launch.settings.members, reads + len(path), problem.k, 2), dtype=torch.int64)
        for launch, path, reads in zip(plans, paths, (along, 0), strict=False)
    ]
    _runner(instruction, problem, made, buffers)(tensors)
    snapshots = [buffers[0][:, :, :along].flatten(1, 2)]
    for buffer, path in zip(buffers, paths, strict=True):
        snapshots += [buffer[:, :: level.stride, number - len(path)] for number, level in enumerate(path)]
    return records.steps_of(problem, made, snapshots)


def _runner(instruction: Instruction, problem: Problem, made: ReducePlan, traces: Sequence[torch.Tensor]) -> Runner:
    shape, splits = layout.layout(problem), made.settings.splits
    kernels = sources(instruction, problem, made, bool(traces))

    def bind(number: int, launch: ReducePlan) -> Callable[[tuple[int, ...], int], None]:
        settings, tiles = launch.settings, launch.tiles(problem)
        grid, shared_bytes = tiles * settings.splits, launch.shared_bytes(problem.k)
        start = Launch(kernels[number], _SIGNATURE, grid, settings.threads, shared_bytes, early=number > 0)
        trace_at, count = (traces[number].data_ptr(), traces[number].shape[2]) if traces else (0, 0)
        teams = (trace_at, settings.columns.bit_length() - 1, settings.team.bit_length() - 1, tiles, splits, count)
        return lambda pointers, parts: start(*pointers, *shape, parts, *teams)

    starts = [bind(number, launch) for number, launch in enumerate(launches(problem, made))]
    if splits == 1:
        return lambda tensors: starts[0](layout.pointers(tensors), 0)
    part_bytes = splits * made.blueprint.depth(problem.k) * problem.rows * made.blueprint.entry_bytes

    def run(tensors: Tensors) -> None:
        pointers, parts = layout.pointers(tensors), tensors.x.new_empty(part_bytes, dtype=torch.uint8)
        for start in starts:
            start(pointers, parts.data_ptr())

    return run
