"""From a problem to a blueprint and launch settings. Pure."""

import dataclasses

from topklab.core.device import Device
from topklab.core.integers import ceil_div, clamp, next_power_of_two, previous_power_of_two
from topklab.core.problem import Problem
from topklab.kernels.reduce import limits
from topklab.kernels.reduce.blueprint import WARP, Blueprint, Instruction, ReducePlan, Settings
from topklab.kernels.variant import Refusal

SLOT_BUDGET = 32  # as published: reads are scalar once k * width exceeds it
UNROLL_BUDGET = 1024  # as published: the network is rolled once k * k exceeds it
_ROLLED_SLOTS = (128, 320)  # buckets of k; the last one is whatever fits a thread
_THREADS = 256
_SHARED_BYTES = 48 << 10
_LONGEST_CUBE_PART = 1 << 20  # elements


def plan(
    routine: str | None,
    instruction: Instruction,
    problem: Problem,
    device: Device,
    *,
    slot_budget: int = SLOT_BUDGET,
    unroll_budget: int = UNROLL_BUDGET,
    drop_checks: bool | None = None,
) -> ReducePlan | Refusal:
    """The plan of a routine, or with None the fastest of any.

    With `drop_checks`, which is the default for max and min, a shape that divides evenly runs without bounds checks.
    """
    blueprint = _blueprint(instruction, problem, slot_budget, unroll_budget)
    settings = _named(routine, problem, blueprint, device) if routine else _fastest(problem, blueprint, device)
    made = _fitted(ReducePlan(blueprint, settings), problem.k)
    if (instruction.extreme if drop_checks is None else drop_checks) and limits.divides_evenly(problem, made):
        made = made.forcing(checked=False)
    return limits.validate(routine, instruction, problem, made, device) or made


def launches(problem: Problem, made: ReducePlan) -> tuple[ReducePlan, ...]:
    """The plan itself, and where it splits rows, that of the launch that merges the parts."""
    if made.settings.splits == 1:
        return (made,)
    merging = made.forcing(vectors="parallel", width=1, loads=1, checked=True)
    columns = min(previous_power_of_two(problem.rows // 8), 4)  # four 8-byte entries fill a 32-byte sector
    team = min(next_power_of_two(made.settings.splits), limits.most_threads(problem, merging.blueprint) // columns)
    return made, _fitted(
        merging.forcing(threads=max(team * columns, 128), team=team, columns=columns, splits=1), problem.k
    )


def _blueprint(instruction: Instruction, problem: Problem, slot_budget: int, unroll_budget: int) -> Blueprint:
    k, bits = problem.k, limits.accumulator_sizes(problem, instruction)[0]
    unrolled = k * k <= unroll_budget
    if unrolled:
        slots = next_power_of_two(k)
    else:
        fitting = limits.MOST_SLOT_BYTES * 8 // bits
        slots = max(k, min(bucket for bucket in (*_ROLLED_SLOTS, fitting) if bucket >= min(k, fitting)))
    width = limits.widest_vector(problem, instruction)
    if k * width > slot_budget or not unrolled:
        width = 1
    return Blueprint(
        vectors="parallel" if problem.strides.axis == 1 else "perpendicular",
        width=width,
        loads=_loads(problem, slots, width),
        slots=slots,
        unrolled=unrolled,
        accumulator_bits=bits,
        address_bits=limits.least_address_bits(problem),
        checked=True,
    )


def _loads(problem: Problem, slots: int, width: int) -> int:
    """One slot keeps up with memory, given 64 bytes in flight. Each further load repeats a longer network's code."""
    if slots == 1:
        return clamp(min(64 // (width * problem.dtype.itemsize), next_power_of_two(problem.n)), 4, limits.MOST_LOADS)
    return clamp(2 * SLOT_BUDGET // (slots * width), 1, 4)


def _columns(problem: Problem, blueprint: Blueprint, most: int) -> int:
    """Lanes go across outputs where those lie closer together than a row's elements."""
    if problem.inner == 1 or problem.strides.inner >= problem.strides.axis:
        return 1
    return min(next_power_of_two(problem.inner // blueprint.outputs), most)


def _named(routine: str, problem: Problem, blueprint: Blueprint, device: Device) -> Settings:
    """A thread, a warp or a block per vector of outputs."""
    if routine == "unit":
        return Settings(_THREADS // 2, team=1)
    if routine == "plane":
        return Settings(_THREADS // 2, team=WARP)
    # A merge level costs a thread as much as several insertions, so short rows get small blocks.
    columns = _columns(problem, blueprint, 8)
    threads = clamp(previous_power_of_two(columns * problem.n // (blueprint.along * 16)), 2 * WARP, _THREADS)
    splits = min(ceil_div(problem.n, _LONGEST_CUBE_PART), 8 * device.sms)
    return Settings(threads, threads // columns, columns, splits)


def _fastest(problem: Problem, blueprint: Blueprint, device: Device) -> Settings:
    """Tuned for argmax on an H100, over 30 shapes from 600 KB to 400 MB along either axis."""
    columns = _columns(problem, blueprint, WARP)
    units = ceil_div(problem.rows, columns * blueprint.outputs) * columns  # threads, at one per vector of outputs
    batches = ceil_div(problem.n, blueprint.along * blueprint.loads * problem.k)  # the most members worth having
    filling = device.sms * 1024 // units  # the members that give every SM 1024 threads
    coalescing = min(next_power_of_two(batches), 8 // columns)
    balancing = batches // max(blueprint.along, 4)  # many short blocks end together; shorter ones mostly merge
    team = previous_power_of_two(min(max(coalescing, balancing, min(batches, filling)), _THREADS // columns))
    splits = min(batches, filling) // team if batches > 2 * team else 1  # a second launch costs about two batches
    return Settings(_THREADS, team, columns, max(splits, 1))


def _fitted(made: ReducePlan, k: int) -> ReducePlan:
    """Halve the columns, then the block, until the merge fits the shared memory that every GPU has."""
    while made.shared_bytes(k) > _SHARED_BYTES and made.settings.threads > 2 * WARP:
        threads, team, columns, _ = dataclasses.astuple(made.settings)
        if columns > 1:
            made = made.forcing(columns=columns // 2, team=team * 2)
        else:
            made = made.forcing(threads=threads // 2, team=min(team, threads // 2))
    return made
