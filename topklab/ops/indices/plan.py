"""The planner of `topk_indices`. It needs no GPU, and knows the buffer's width but not the windows' lengths."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from topklab.core.device import MAX_CLUSTER_OF_LARGEST_BLOCKS, PORTABLE_CLUSTER_BLOCKS, Device
from topklab.core.errors import UnsupportedError
from topklab.core.integers import ceil_div, clamp, next_power_of_two, previous_power_of_two
from topklab.core.problem import Problem
from topklab.kernels.sieve import plan as sieve_plan
from topklab.kernels.sieve import sizes as sieve_sizes
from topklab.kernels.sieve.plan_types import LongRows, Sieve
from topklab.kernels.sieve.validation import validate

ITEMS_PER_THREAD = (8, 16, 32)
_HELD_FIXED_BYTES = 8400  # HeldMemory in device/held_window.cuh without its winners, at most
_POSITION_BYTES = 4
_MAX_PREFETCHED_BYTES = 1 << 16

# These follow the sieve's and the sampler's plans. They have not been tuned on this kernel.
_USUAL_ITEMS = 16
_MIN_SCORES_PER_BLOCK = 4096  # Fewer do not pay for a cluster's barriers.
_SMALLER_BLOCK = 512  # Two fit on an SM, so one can load while the other waits at a barrier.
_PREFETCHED_BYTES = 1 << 14
_MAX_HELD_WINDOWS = 8  # A row that is this many times what its blocks can hold counts as giant.


@dataclass(frozen=True)
class IndicesPlan:
    """One block or cluster takes a row. The kernel compares each window's length with the limits given here."""

    threads: int
    items_per_thread: int  # of a window that is held in registers
    cluster: int = 1
    max_alone: int = 0  # Up to this length, one block of a cluster takes the window alone.
    prefetched_bytes: int = 0  # by each block, from the head of the row

    @property
    def max_held(self) -> int:
        """A longer window is streamed through the sieve."""
        return self.threads * self.items_per_thread * self.cluster


def plan(problem: Problem, device: Device, has_starts: bool) -> IndicesPlan | None:
    """None if `topk` should find the winners."""
    largest = min(device.largest_cluster, PORTABLE_CLUSTER_BLOCKS)
    cluster = previous_power_of_two(min(largest, device.sms // problem.rows, problem.n // _MIN_SCORES_PER_BLOCK))
    plans = (_of_size(problem, device, threads, cluster) for threads in _block_sizes(problem, device, cluster))
    chosen = next((each for each in plans if all(holds for holds, _ in _rules(each, problem, device))), None)
    if chosen is None or has_starts:
        return chosen
    # `topk` can give a giant row the whole GPU. With starts it would first need a copy of the scores.
    is_giant = problem.n > _MAX_HELD_WINDOWS * chosen.max_held and problem.rows * cluster < device.sms // 2
    return None if is_giant else chosen


def _block_sizes(problem: Problem, device: Device, cluster: int) -> list[int]:
    """All sizes, starting from the best one. That may be too small for k, or too large for the GPU's shared memory."""
    has_sm_to_itself = problem.rows * cluster <= device.sms and cluster <= MAX_CLUSTER_OF_LARGEST_BLOCKS
    largest = sieve_sizes.BLOCK_SIZES[-1] if has_sm_to_itself else _SMALLER_BLOCK
    best = min(next_power_of_two(ceil_div(problem.n, cluster * _USUAL_ITEMS)), largest)
    return sorted(sieve_sizes.BLOCK_SIZES, key=lambda threads: abs(threads.bit_length() - best.bit_length()))


def _of_size(problem: Problem, device: Device, threads: int, cluster: int) -> IndicesPlan:
    to_hold = next_power_of_two(ceil_div(problem.n, cluster * threads))
    items = clamp(to_hold, ITEMS_PER_THREAD[0], ITEMS_PER_THREAD[-1])
    max_alone = min(threads * items, 2 * _MIN_SCORES_PER_BLOCK)
    prefetched_bytes = _PREFETCHED_BYTES if problem.rows * cluster <= device.sms else 0
    return IndicesPlan(threads, items, cluster, max_alone, prefetched_bytes)


def sieve_for(problem: Problem, device: Device, plan: IndicesPlan) -> Sieve | None:
    """How the plan's blocks stream through a window that they cannot hold. None if they never need to, or cannot."""
    if problem.n <= max(plan.max_held, problem.k):
        return None
    return sieve_plan.sieve_of_size(problem, device, problem.n, plan.threads, plan.cluster)


def held_bytes(problem: Problem, plan: IndicesPlan) -> int:
    """The shared memory of a block that holds its share of a window."""
    return _HELD_FIXED_BYTES + _POSITION_BYTES * min(problem.k, plan.threads * plan.items_per_thread)


def check(plan: Any, problem: Problem, device: Device) -> None:
    """Refuse a plan that a caller has edited, unless the kernel can run it."""
    for holds, rule in _rules(plan, problem, device):
        if not holds:
            raise UnsupportedError(f"{plan} cannot run: {rule}")


def _rules(plan: Any, problem: Problem, device: Device) -> Iterator[tuple[bool, str]]:
    yield isinstance(plan, IndicesPlan), "it is not an IndicesPlan"
    yield all(type(value) is int for value in dataclasses.astuple(plan)), "its fields must be ints"
    yield problem.dtype.itemsize <= 4, "the kernel does not take float64"
    yield problem.n <= sieve_sizes.MAX_PART_LENGTH, "the kernel takes rows of up to 2^30 scores"
    yield plan.threads in sieve_sizes.BLOCK_SIZES, "threads must be a power of two from 32 to 1024"
    yield plan.items_per_thread in ITEMS_PER_THREAD, f"items_per_thread must be one of {ITEMS_PER_THREAD}"
    clusters = [size for size in (1, 2, 4, 8, 16) if size <= device.largest_cluster]
    yield plan.cluster in clusters, f"cluster must be one of {clusters} on this GPU"
    yield problem.rows * plan.cluster < 2**31, "its grid would have 2^31 blocks or more"
    yield 0 <= plan.max_alone <= plan.threads * plan.items_per_thread, "one block must be able to hold max_alone"
    can_prefetch = 0 <= plan.prefetched_bytes <= _MAX_PREFETCHED_BYTES and plan.prefetched_bytes % 16 == 0
    yield can_prefetch, f"prefetched_bytes must be a multiple of 16, up to {_MAX_PREFETCHED_BYTES}"
    yield held_bytes(problem, plan) <= device.shared_per_block, "a block's winners do not fit in shared memory"
    if problem.n > max(plan.max_held, problem.k):
        sieve = sieve_for(problem, device, plan)
        yield sieve is not None, "its blocks are too small for the survivors of a window that they cannot hold"
        refusal = sieve and validate(problem, LongRows(sieve), device)
        yield not refusal, f"for a window that it cannot hold, {refusal and refusal.reason}"
