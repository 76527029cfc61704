"""Which plans can run a problem. The planner's own plans and a caller's pass the same checks."""

from collections.abc import Iterator
from typing import Any

from topklab.core.device import Device
from topklab.core.integers import ceil_div, next_power_of_two
from topklab.core.problem import VECTOR_BYTES, Problem
from topklab.kernels.reduce.plan_types import WARP, Blueprint, Instruction, ReducePlan, Settings
from topklab.kernels.variant import Refusal

MAX_SLOT_BYTES = 3968  # keeps a thread's local memory under 4 KiB
MAX_UNROLLED_SLOTS = 64  # more would take minutes to compile, and spill anyway
MAX_LOADS = 16
MAX_SPLITS = 1 << 16
MAX_STEPS = 1 << 24  # of the selection network in one thread; a lone row at this limit takes an H100 0.2 s
_MIN_STEPS_PER_ELEMENT = 8  # with fewer slots, a lone thread waits for memory instead
_MIN_N_FOR_HEAD_AND_TAIL = 4 * VECTOR_BYTES  # A shorter row is read in the vectors that its alignment allows.

# A large block leaves each thread 64 registers, of which 40 may go to slots and loads. A small one leaves it all 255.
_LARGE_BLOCK = 1024
_SMALL_BLOCK = 256
_REGISTER_BYTES = 4
_MAX_DATA_REGISTERS_IN_LARGE_BLOCK = 40


def max_threads(problem: Problem, blueprint: Blueprint) -> int:
    """The largest block that the kernel is compiled for."""
    loaded_bytes = blueprint.loads * max(blueprint.width * problem.dtype.itemsize, _REGISTER_BYTES)
    fits = blueprint.slot_bytes + loaded_bytes <= _MAX_DATA_REGISTERS_IN_LARGE_BLOCK * _REGISTER_BYTES
    return _LARGE_BLOCK if blueprint.unrolled and fits else _SMALL_BLOCK


def widest_vector(problem: Problem, instruction: Instruction) -> int:
    if problem.strides.axis != 1:
        return 1 if problem.ragged else problem.inner_vector
    # The kernel can read around a misaligned head and tail. Top-k does without, as its model cannot know addresses.
    if instruction.extreme and problem.n >= _MIN_N_FOR_HEAD_AND_TAIL:
        return VECTOR_BYTES // problem.dtype.itemsize
    return problem.axis_vector


def accumulator_sizes(problem: Problem, instruction: Instruction) -> tuple[int, ...]:
    """The bits that a slot may have, fewest first."""
    wide_keys = problem.dtype.itemsize == 8
    if not instruction.indices:
        return (64,) if wide_keys else (32, 64)
    if problem.n >= 2**32:  # A position needs 64 bits.
        return (128,)
    return (96, 128) if wide_keys else (64, 96, 128)


def min_address_bits(problem: Problem) -> int:
    sizes = (problem.outer, problem.n, problem.inner)
    span = 1 + sum((size - 1) * stride for size, stride in zip(sizes, problem.strides, strict=True))
    return 32 if max(span, problem.n, problem.rows * problem.k) < 2**31 else 64


def divides_evenly(problem: Problem, plan: ReducePlan) -> bool:
    """Whether every thread has an output and every load lies wholly inside a row."""
    blueprint = plan.blueprint
    return (
        not problem.ragged
        and problem.rows % plan.rows_per_block == 0
        and problem.axis_vector % blueprint.along == 0
        and problem.n % (plan.settings.members * blueprint.along * blueprint.loads) == 0
    )


def steps_per_thread(problem: Problem, plan: ReducePlan) -> int:
    elements = ceil_div(problem.n, plan.settings.members) * plan.blueprint.outputs
    return elements * max(plan.blueprint.depth(problem.k), _MIN_STEPS_PER_ELEMENT)


def validate(
    routine: str | None, instruction: Instruction, problem: Problem, plan: Any, device: Device
) -> Refusal | None:
    """The first reason why the plan cannot run as that routine. With `routine` None, it may be any of the three."""
    return next(map(Refusal, _faults(routine, instruction, problem, plan, device)), None)


def _faults(
    routine: str | None, instruction: Instruction, problem: Problem, plan: Any, device: Device
) -> Iterator[str]:
    if not isinstance(plan, ReducePlan):
        yield f"the plan must be a ReducePlan, not {type(plan).__name__}"
    yield from _blueprint_faults(instruction, problem, plan.blueprint)
    yield from _settings_faults(plan.settings, max_threads(problem, plan.blueprint))
    if routine not in (None, plan.settings.routine):
        yield f"a team of {plan.settings.team} over {plan.settings.columns} columns is a {plan.settings.routine}"
    if plan.shared_bytes(problem.k) > device.shared_per_block:
        yield f"it needs {plan.shared_bytes(problem.k)} bytes of shared memory, of {device.shared_per_block}"
    if plan.tiles(problem) * plan.settings.splits >= 2**31:
        yield "it needs 2^31 blocks or more"
    if not plan.blueprint.checked and not divides_evenly(problem, plan):
        yield "the shape does not divide evenly among the threads, so it needs bounds checks"
    steps = steps_per_thread(problem, plan)
    if steps > MAX_STEPS:
        yield f"a row of {problem.n} would take each thread {steps} steps of its network; the limit is {MAX_STEPS}"


def _blueprint_faults(instruction: Instruction, problem: Problem, blueprint: Blueprint) -> Iterator[str]:
    vectors = "parallel" if problem.strides.axis == 1 else "perpendicular"
    if blueprint.vectors != vectors:
        yield f"an axis of stride {problem.strides.axis} takes {vectors} vectors"
    widest = widest_vector(problem, instruction)
    if not _is_power_of_two(blueprint.width, widest):
        yield f"width must be a power of two up to {widest} for this shape and alignment, not {blueprint.width}"
    if not _is_count(blueprint.loads, MAX_LOADS):
        yield f"loads must be 1 to {MAX_LOADS}, not {blueprint.loads}"
    if not _is_count(blueprint.slots, 1 if instruction.extreme else 2**63) or blueprint.slots < problem.k:
        yield f"slots must be at least k, and 1 for max and min; not {blueprint.slots}"
    sizes = accumulator_sizes(problem, instruction)
    if blueprint.accumulator_bits not in sizes:
        yield f"accumulator_bits must be one of {sizes}, not {blueprint.accumulator_bits}"
    if blueprint.slot_bytes > MAX_SLOT_BYTES:
        yield f"k={problem.k} takes {blueprint.slot_bytes} bytes of slots per thread; the limit is {MAX_SLOT_BYTES}"
    if blueprint.unrolled and blueprint.slots > MAX_UNROLLED_SLOTS:
        yield f"at most {MAX_UNROLLED_SLOTS} slots are unrolled, not {blueprint.slots}"
    if blueprint.address_bits not in (min_address_bits(problem), 64):
        yield f"{blueprint.address_bits}-bit addresses do not suit these tensors"


def _settings_faults(settings: Settings, maximum: int) -> Iterator[str]:
    if not _is_power_of_two(settings.threads, maximum) or settings.threads < WARP:
        yield f"threads must be a power of two from {WARP} to {maximum} with this blueprint, not {settings.threads}"
    if not _is_power_of_two(settings.columns, WARP):
        yield f"columns must be a power of two up to {WARP}, not {settings.columns}"
    if not _is_power_of_two(settings.team, settings.threads // settings.columns):
        yield f"team must be a power of two up to threads / columns, not {settings.team}"
    if not _is_count(settings.splits, MAX_SPLITS):
        yield f"splits must be 1 to {MAX_SPLITS}, not {settings.splits}"


def _is_count(value: Any, maximum: int) -> bool:
    return isinstance(value, int) and 1 <= value <= maximum


def _is_power_of_two(value: Any, maximum: int) -> bool:
    return _is_count(value, maximum) and value == next_power_of_two(value)
