"""Compiling a blueprint, and launching it with a plan's settings."""

import math
from pathlib import Path

import torch

from topklab.core.keys import dtype_name
from topklab.core.problem import VECTOR_BYTES, Problem
from topklab.core.trace import Step
from topklab.kernels.layout import TENSORS, Tensors, layout_of, trace_buffer
from topklab.kernels.reduce import records
from topklab.kernels.reduce.plan import launches
from topklab.kernels.reduce.plan_types import WIDENED, Blueprint, Instruction, ReducePlan
from topklab.kernels.reduce.validation import max_threads
from topklab.runtime.nvrtc import CudaSource
from topklab.runtime.parameters import pointer, u32
from topklab.runtime.program import Kernel, Program, lay_out_scratch

_KERNEL = Path(__file__).with_name("reduce.cu")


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
            MAX_THREADS=max_threads(problem, blueprint),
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


def program(instruction: Instruction, problem: Problem, made: ReducePlan, traced: bool) -> Program:
    """One launch over the input and, where it splits the rows, a second that merges the results of their parts."""
    splits = made.settings.splits
    part_bytes = made.blueprint.depth(problem.k) * problem.rows * made.blueprint.entry_bytes
    (parts,), scratch_bytes = lay_out_scratch(splits * part_bytes if splits > 1 else 0)
    kernels = sources(instruction, problem, made, traced)
    stages = []
    for number, launch in enumerate(launches(problem, made)):
        settings = launch.settings
        merges_parts = number > 0
        teams = {
            "parts": pointer(parts if splits > 1 else None),
            "trace": pointer(trace_buffer(traced, number)),
            "column_bits": u32(settings.columns.bit_length() - 1),
            "team_bits": u32(settings.team.bit_length() - 1),
            "tiles": u32(launch.tiles(problem)),
            "splits": u32(splits),
            "records": u32(_records_per_thread(launch, merges_parts) if traced else 0),
        }
        grid = launch.tiles(problem) * settings.splits
        parameters = (TENSORS, layout_of(problem), teams)
        shared_bytes = launch.shared_bytes(problem.k)
        stages.append(Kernel(kernels[number], grid, settings.threads, parameters, shared_bytes, early=merges_parts))
    return Program(stages, scratch_bytes)


def trace(instruction: Instruction, problem: Problem, made: ReducePlan, tensors: Tensors) -> list[Step]:
    records.check_size(problem, made)
    plans = launches(problem, made)
    buffers = []
    for number, launch in enumerate(plans):
        shape = (problem.rows, launch.settings.members, _records_per_thread(launch, number > 0), problem.k, 2)
        buffers.append(tensors.x.new_zeros(shape, dtype=torch.int64))
    program(instruction, problem, made, True).run(*tensors, *buffers)
    snapshots = [buffers[0][:, :, : made.blueprint.along].flatten(1, 2)]
    for number, (launch, buffer) in enumerate(zip(plans, buffers, strict=True)):
        levels = records.levels(launch, number > 0)
        snapshots += [buffer[:, :: level.stride, place - len(levels)] for place, level in enumerate(levels)]
    return records.steps_of(problem, made, snapshots)


def _records_per_thread(launch: ReducePlan, merges_parts: bool) -> int:
    """A thread records each of its vector's components after reading the input, and its slots at each merge level."""
    after_reading = 0 if merges_parts else launch.blueprint.along
    return after_reading + len(records.levels(launch, merges_parts))
