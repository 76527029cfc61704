"""How many blocks walk a row, and what their slots hold."""

import math
from dataclasses import dataclass
from typing import Literal

from topklab.core.device import Device
from topklab.core.integers import ceil_div, clamp, next_power_of_two
from topklab.core.problem import VECTOR_BYTES, Problem
from topklab.kernels.atomic.schedules import SCHEDULES
from topklab.kernels.variant import Refusal

Stage = Literal["packed", "keys", "ranks"]
INDEX_BITS: dict[Stage, int] = {"packed": 32, "keys": 0, "ranks": 48}

_WARP = 32
MAX_THREADS = 1024  # This is also the greatest k, because the merge takes a thread for each slot.
_MAX_BLOCKS = 2**31 - 1  # of a grid
_MAX_LOADS = 16
# A thread's first element is always inserted. With fewer elements each, the threads would mostly contend for the slots.
_MIN_ITEMS_PER_THREAD = 32
# This and the grid of one resident wave were tuned together on an H100, for k from 4 to 64 in a row of 2^28.
_TILE_BYTES_PER_THREAD = 32


@dataclass(frozen=True)
class AtomicPlan:
    threads: int
    blocks: int  # per row
    vector: int  # elements per load
    loads: int  # per thread and tile
    packed: bool  # one pass over keys packed with their indices; else one for the keys and one for the indices
    peek: bool = True  # filter by the last slot, and read a global slot before its atomic max. False is as published
    # The order in which the model's threads take their steps in a trace. A GPU picks its own.
    schedule: str = "lockstep"
    seed: int = 0

    @property
    def tile(self) -> int:
        return self.threads * self.vector * self.loads

    @property
    def stages(self) -> tuple[Stage, ...]:
        return ("packed",) if self.packed else ("keys", "ranks")


def plan(problem: Problem, device: Device) -> AtomicPlan | Refusal:
    if problem.k > MAX_THREADS:
        return Refusal(f"k is {problem.k}, and a block merges at most {MAX_THREADS} slots")
    threads = clamp(next_power_of_two(max(problem.n // _MIN_ITEMS_PER_THREAD, problem.k)), _WARP, MAX_THREADS)
    resident = device.sms * (device.threads_per_sm // threads)
    blocks = clamp(resident // problem.rows, 1, ceil_div(problem.n, threads * _MIN_ITEMS_PER_THREAD))
    full_vector = VECTOR_BYTES // problem.dtype.itemsize
    vector = full_vector if _widest_load(problem) == full_vector else 1
    loads = _TILE_BYTES_PER_THREAD // (vector * problem.dtype.itemsize)
    chosen = AtomicPlan(threads, blocks, vector, loads, _packs(problem))
    return validate(problem, chosen, device) or chosen


def validate(problem: Problem, plan: AtomicPlan, device: Device) -> Refusal | None:
    if not isinstance(plan, AtomicPlan):
        return Refusal(f"it needs an AtomicPlan, not {type(plan).__name__}")
    checks = (
        (plan.threads % _WARP == 0, f"threads must be a multiple of {_WARP}"),
        (problem.k <= plan.threads <= MAX_THREADS, f"threads must be from k to {MAX_THREADS}"),
        (1 <= problem.rows * plan.blocks <= _MAX_BLOCKS, f"rows times blocks must be from 1 to {_MAX_BLOCKS}"),
        (plan.vector > 0 and _widest_load(problem) % plan.vector == 0, f"vector must divide {_widest_load(problem)}"),
        (1 <= plan.loads <= _MAX_LOADS, f"loads must be from 1 to {_MAX_LOADS}"),
        (_packs(problem) or not plan.packed, "only 32-bit keys in rows shorter than 2^32 can be packed"),
        (problem.n < 1 << INDEX_BITS["ranks"], "a row must be shorter than 2^48"),
        (plan.schedule in SCHEDULES, f"schedule must be one of {', '.join(SCHEDULES)}"),
    )
    return next((Refusal(reason) for holds, reason in checks if not holds), None)


def _packs(problem: Problem) -> bool:
    return problem.dtype.itemsize == 4 and problem.n < 1 << INDEX_BITS["packed"]


def _widest_load(problem: Problem) -> int:
    """Only the start of each row must be aligned: its last tile is read an element at a time."""
    outer, axis, inner = problem.strides
    return math.gcd(problem.alignment // problem.dtype.itemsize, outer, inner) if axis == 1 else 1
