"""From a problem to a blueprint and launch settings. Pure."""

import dataclasses

from topklab.core.device import Device
from topklab.core.integers import ceil_div, clamp, next_power_of_two, previous_power_of_two
from topklab.core.problem import Problem
from topklab.kernels.reduce import validation
from topklab.kernels.reduce.plan_types import WARP, Blueprint, Instruction, ReducePlan, Settings
from topklab.kernels.variant import Refusal

SLOT_BUDGET = 32  # as published: reads are scalar once k * width exceeds it
UNROLL_BUDGET = 1024  # as published: the network is rolled once k * k exceeds it
# A rolled network is compiled for one of these numbers of slots, or for as many as fit a thread, so that many values of
# k share a kernel.
_ROLLED_SLOTS = (128, 320)

_LARGE_BLOCK = 256  # threads, where a team may span the block
_SMALL_BLOCK = 128  # threads, where it need not
_MIN_CUBE_BLOCK = 2 * WARP  # With one warp, nothing would go through shared memory, and it would be a `plane`.
_SHARED_BYTES = 48 << 10  # what a block can have on every GPU

# One slot keeps up with memory, given this many bytes in flight per thread.
_BYTES_IN_FLIGHT = 64
_MIN_LOADS_FOR_ONE_SLOT = 4
# With more slots, each further load repeats the network's code. So the loads times a thread's slots are capped.
_MAX_LOADS_TIMES_SLOTS = 2 * SLOT_BUDGET
_MAX_LOADS_FOR_SEVERAL_SLOTS = 4

# The `cube` routine. A merge level costs a thread as much as several insertions, so short rows get small blocks.
_MIN_CUBE_VECTORS_PER_THREAD = 16
_MAX_CUBE_COLUMNS = 8
_MAX_CUBE_PART = 1 << 20  # elements; a longer row is split
_MAX_CUBE_PARTS_PER_SM = 8

# The launch that merges the parts.
_MAX_MERGING_COLUMNS = 4  # Four 8-byte entries fill a 32-byte sector.
_MIN_ROWS_PER_MERGING_COLUMN = 8

# The fastest routine. These are tuned for argmax on an H100, over 30 shapes from 600 KB to 400 MB along either axis.
_FILLING_THREADS_PER_SM = 1024
_COALESCING_LANES = 8  # neighbouring lanes that should read neighbouring vectors
_MIN_BATCHES_PER_MEMBER = 4  # With fewer, a thread would spend most of its time merging.
_SECOND_LAUNCH_BATCHES = 2  # what a second launch costs, in the time of one batch of loads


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
    if drop_checks is None:
        drop_checks = instruction.extreme
    if drop_checks and validation.divides_evenly(problem, made):
        made = made.forcing(checked=False)
    return validation.validate(routine, instruction, problem, made, device) or made


def launches(problem: Problem, made: ReducePlan) -> tuple[ReducePlan, ...]:
    """The plan itself, and where it splits rows, that of the launch that merges the parts."""
    if made.settings.splits == 1:
        return (made,)
    merging = made.forcing(vectors="parallel", width=1, loads=1, checked=True)
    columns = min(previous_power_of_two(problem.rows // _MIN_ROWS_PER_MERGING_COLUMN), _MAX_MERGING_COLUMNS)
    team = min(next_power_of_two(made.settings.splits), validation.max_threads(problem, merging.blueprint) // columns)
    merging = merging.forcing(threads=max(team * columns, _SMALL_BLOCK), team=team, columns=columns, splits=1)
    return made, _fitted(merging, problem.k)


def _blueprint(instruction: Instruction, problem: Problem, slot_budget: int, unroll_budget: int) -> Blueprint:
    k = problem.k
    bits = validation.accumulator_sizes(problem, instruction)[0]
    unrolled = k * k <= unroll_budget
    if unrolled:
        slots = next_power_of_two(k)
    else:
        fitting = validation.MAX_SLOT_BYTES * 8 // bits
        slots = max(k, min(size for size in (*_ROLLED_SLOTS, fitting) if size >= min(k, fitting)))
    width = validation.widest_vector(problem, instruction)
    if k * width > slot_budget or not unrolled:
        width = 1
    return Blueprint(
        vectors="parallel" if problem.strides.axis == 1 else "perpendicular",
        width=width,
        loads=_loads(problem, slots, width),
        slots=slots,
        unrolled=unrolled,
        accumulator_bits=bits,
        address_bits=validation.min_address_bits(problem),
        checked=True,
    )


def _loads(problem: Problem, slots: int, width: int) -> int:
    """The loads that a thread has in flight."""
    if slots == 1:
        loads = min(_BYTES_IN_FLIGHT // (width * problem.dtype.itemsize), next_power_of_two(problem.n))
        return clamp(loads, _MIN_LOADS_FOR_ONE_SLOT, validation.MAX_LOADS)
    return clamp(_MAX_LOADS_TIMES_SLOTS // (slots * width), 1, _MAX_LOADS_FOR_SEVERAL_SLOTS)


def _columns(problem: Problem, blueprint: Blueprint, max_columns: int) -> int:
    """Neighbouring lanes take neighbouring rows where those lie closer together than a row's elements."""
    if problem.inner == 1 or problem.strides.inner >= problem.strides.axis:
        return 1
    return min(next_power_of_two(problem.inner // blueprint.outputs), max_columns)


def _named(routine: str, problem: Problem, blueprint: Blueprint, device: Device) -> Settings:
    """A thread, a warp or a block per vector of outputs."""
    if routine == "unit":
        return Settings(_SMALL_BLOCK, team=1)
    if routine == "plane":
        return Settings(_SMALL_BLOCK, team=WARP)
    columns = _columns(problem, blueprint, _MAX_CUBE_COLUMNS)
    useful_threads = columns * problem.n // (blueprint.along * _MIN_CUBE_VECTORS_PER_THREAD)
    threads = clamp(previous_power_of_two(useful_threads), _MIN_CUBE_BLOCK, _LARGE_BLOCK)
    splits = min(ceil_div(problem.n, _MAX_CUBE_PART), _MAX_CUBE_PARTS_PER_SM * device.sms)
    return Settings(threads, threads // columns, columns, splits)


def _fastest(problem: Problem, blueprint: Blueprint, device: Device) -> Settings:
    """The team is the largest that any of three aims asks for. Rows are split if that still leaves the GPU idle."""
    columns = _columns(problem, blueprint, WARP)
    teams = ceil_div(problem.rows, columns * blueprint.outputs) * columns  # one per vector of outputs
    # A batch is the loads that a thread has in flight, times k. A member with less than one is not worth having.
    batches = ceil_div(problem.n, blueprint.along * blueprint.loads * problem.k)

    members_to_fill_gpu = min(batches, device.sms * _FILLING_THREADS_PER_SM // teams)
    members_to_coalesce = min(next_power_of_two(batches), _COALESCING_LANES // columns)
    # Many short blocks end at nearly the same time, where a few long ones would leave SMs idle at the end.
    members_to_balance = batches // max(blueprint.along, _MIN_BATCHES_PER_MEMBER)
    members = max(members_to_fill_gpu, members_to_coalesce, members_to_balance)

    team = previous_power_of_two(min(members, _LARGE_BLOCK // columns))
    second_launch_pays = batches > _SECOND_LAUNCH_BATCHES * team
    splits = max(members_to_fill_gpu // team, 1) if second_launch_pays else 1
    return Settings(_LARGE_BLOCK, team, columns, splits)


def _fitted(made: ReducePlan, k: int) -> ReducePlan:
    """Halve the columns, then the block, until the merge fits the shared memory that every GPU has."""
    while made.shared_bytes(k) > _SHARED_BYTES and made.settings.threads > _MIN_CUBE_BLOCK:
        threads, team, columns, _ = dataclasses.astuple(made.settings)
        if columns > 1:
            made = made.forcing(columns=columns // 2, team=team * 2)
        else:
            made = made.forcing(threads=threads // 2, team=min(team, threads // 2))
    return made
