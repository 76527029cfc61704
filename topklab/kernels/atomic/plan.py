"""How many blocks walk a row, and what their slots hold."""

import math
from dataclasses import dataclass
from typing import Literal

from topklab.core.device import Device
from topklab.core.integers import ceil_div, clamp, next_power_of_two
from topklab.core.problem import Problem
from topklab.kernels.atomic.schedules import SCHEDULES
from topklab.kernels.variant import Refusal

Stage = Literal["packed", "keys", "ranks"]
INDEX_BITS: dict[Stage, int] = {"packed": 32, "keys": 0, "ranks": 48}

MOST_THREADS = 1024  # and so the most slots: the merge takes a thread for each
_MOST_BLOCKS = 2**31 - 1
_MOST_LOADS = 16
_LEAST_SHARE = 32  # elements per thread: every thread's first is inserted, so fewer would mostly contend
_TILE_BYTES = 32  # per thread. Tuned with the grid (one resident wave) on an H100: k of 4 to 64 in a row of 2^28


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
    if problem.k > MOST_THREADS:
        return Refusal(f"k is {problem.k}, and a block merges at most {MOST_THREADS} slots")
    threads = clamp(next_power_of_two(max(problem.n // _LEAST_SHARE, problem.k)), 32, MOST_THREADS)
    resident = device.sms * (device.threads_per_sm // threads)
    blocks = clamp(resident // problem.rows, 1, ceil_div(problem.n, threads * _LEAST_SHARE))
    vector = 16 // problem.dtype.itemsize
    vector = vector if _widest_load(problem) == vector else 1
    loads = _TILE_BYTES // (vector * problem.dtype.itemsize)
    chosen = AtomicPlan(threads, blocks, vector, loads, _packs(problem))
    return validate(problem, chosen, device) or chosen


def validate(problem: Problem, plan: AtomicPlan, device: Device) -> Refusal | None:
    if not isinstance(plan, AtomicPlan):
        return Refusal(f"it needs an AtomicPlan, not {type(plan).__name__}")
    checks = (
        (plan.threads % 32 == 0, "threads must be a multiple of 32"),
        (problem.k <= plan.threads <= MOST_THREADS, f"threads must be from k to {MOST_THREADS}"),
        (1 <= problem.rows * plan.blocks <= _MOST_BLOCKS, f"rows times blocks must be from 1 to {_MOST_BLOCKS}"),
        (plan.vector > 0 and _widest_load(problem) % plan.vector == 0, f"vector must divide {_widest_load(problem)}"),
        (1 <= plan.loads <= _MOST_LOADS, f"loads must be from 1 to {_MOST_LOADS}"),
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
