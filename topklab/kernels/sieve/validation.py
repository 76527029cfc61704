"""Checks that the sieve's kernels can run a plan that a caller has edited, or that was stored."""

from collections.abc import Iterator
from typing import Any

from topklab.core.device import Device
from topklab.core.integers import ceil_div
from topklab.core.problem import Problem
from topklab.kernels.sieve.plan_types import Buckets, Columns, LargeK, LongRows, ShortRows, Sieve
from topklab.kernels.sieve.sampling import MAX_SAMPLE_STEP
from topklab.kernels.sieve.sizes import (
    BLOCK_SIZES,
    BUCKETED_ENTRIES_LIMIT,
    GUESS_THREADS,
    MAX_PART_LENGTH,
    MAX_SHORT_INDEX_LENGTH,
    SAMPLES_PER_BUCKET,
    max_capacity,
    part_length,
    shared_bytes,
)
from topklab.kernels.variant import Refusal

# A rule is whether it holds, and what to say if it does not. Rules are evaluated one at a time, so each may assume that
# those before it hold.
_Rules = Iterator[tuple[bool, str]]

_MAX_PARTS = 1 << 16
_GRID_LIMIT = 1 << 31  # CUDA launches fewer blocks than this.


def validate(problem: Problem, plan: Any, device: Device) -> Refusal | None:
    """The first rule that the plan breaks, or None if the kernels can run it."""
    for holds, rule in _rules(problem, plan, device):
        if not holds:
            return Refusal(rule)
    return None


def _rules(problem: Problem, plan: Any, device: Device) -> _Rules:
    match plan:
        case ShortRows():
            yield from _short_rows(problem, plan)
        case LongRows():
            yield from _parts(problem, plan.parts)
            yield from _sieve(problem, plan.sieve, device, min(problem.n, part_length(problem.n, plan.parts)))
            yield from _merge(problem, plan, device)
        case Columns():
            yield from _parts(problem, plan.parts)
            yield from _columns(problem, plan, device)
            yield from _merge(problem, plan, device)
        case LargeK():
            yield from _large_k(problem, plan, device)
        case _:
            yield False, f"{type(plan).__name__} is not a plan of the sieve"


def _short_rows(problem: Problem, plan: ShortRows) -> _Rules:
    yield (
        plan.team in (1, 2, 4, 8, 16, 32) and plan.each in (2, 4, 8, 16, 32),
        "team (from 1) and each (from 2) must be powers of two up to 32",
    )
    yield (
        plan.slots_each in (1, 2, 4, 8) and plan.slots_each <= plan.each,
        "slots_each must be 1, 2, 4 or 8, and at most each",
    )
    yield problem.n <= plan.team * plan.each, "team * each must cover the row"
    # With only k slots, a second round of sorting would have no room for new survivors.
    slots = plan.team * plan.slots_each
    yield problem.k < slots or problem.n <= slots, "team * slots_each must be above k, or cover the row"


def _columns(problem: Problem, plan: Columns, device: Device) -> _Rules:
    yield plan.warps in (4, 8, 16, 32), "warps must be 4, 8, 16 or 32"
    yield problem.k < plan.slots, "k must be below 8 * warps"
    yield problem.n <= MAX_SHORT_INDEX_LENGTH, "the axis must be at most 2^31 long"
    yield shared_bytes(problem, plan) <= device.shared_per_block, "its lists do not fit in shared memory"


def _merge(problem: Problem, plan: LongRows | Columns, device: Device) -> _Rules:
    yield (plan.merge is None) == (plan.parts == 1), "merge must be given if there are several parts, and only then"
    if plan.merge:
        yield plan.parts * problem.k <= MAX_PART_LENGTH, "there must be at most 2^30 candidates per row"
        yield from _sieve(problem, plan.merge, device, plan.parts * problem.k)


def _large_k(problem: Problem, plan: LargeK, device: Device) -> _Rules:
    yield from _parts(problem, plan.parts)
    yield from _parts(problem, plan.select_parts)
    yield problem.k <= plan.capacity <= problem.n, "capacity must be from k to n"
    yield from _sample(plan.sample_every, plan.sample_rank, GUESS_THREADS)
    yield plan.capacity <= 1 << 31 or not plan.sample_every, "with a sample, capacity must be at most 2^31"
    yield isinstance(plan.buckets, Buckets | None), "buckets must be a Buckets or None"
    if plan.buckets:
        yield from _buckets(problem, plan.buckets, device, plan.capacity)


def _parts(problem: Problem, parts: int) -> _Rules:
    yield (
        1 <= parts <= _MAX_PARTS and problem.rows * parts < _GRID_LIMIT,
        "parts must be from 1 to 2^16, under 2^31 in all",
    )
    yield part_length(problem.n, parts) <= MAX_PART_LENGTH, "a part must be at most 2^30 long"


def _sample(every: int, rank: int, threads: int) -> _Rules:
    yield 0 <= every * threads <= MAX_SAMPLE_STEP, "sample_every must be from 0 to 2^26 / threads"
    yield 0 <= rank <= threads and (rank > 0 or every == 0), "sample_rank must be from 1 to the thread count"


def _buckets(problem: Problem, buckets: Buckets, device: Device, capacity: int) -> _Rules:
    threads = buckets.threads
    fits = max_capacity(problem, threads)  # the entries of a tile, and of the sample
    yield threads in (64, 128, 256, 512, 1024), "threads must be a power of two from 64 to 1024"
    yield shared_bytes(problem, buckets) <= device.shared_per_block, "a bucket does not fit in shared memory"
    yield capacity < BUCKETED_ENTRIES_LIMIT, "with buckets, capacity must be under 2^22"
    yield ceil_div(capacity, fits) <= buckets.tiles <= threads, f"tiles must be from capacity / {fits} to {threads}"
    least = max(2 * SAMPLES_PER_BUCKET, ceil_div(capacity, fits // SAMPLES_PER_BUCKET))
    yield least <= buckets.size <= MAX_PART_LENGTH, f"the buckets' size must be from {least} to 2^30"
    yield 1 <= buckets.most < threads, "the most buckets must be from 1 to below the thread count"
    yield problem.rows * max(buckets.tiles, buckets.most) < _GRID_LIMIT, "there must be under 2^31 blocks"


def _sieve(problem: Problem, sieve: Sieve, device: Device, length: int) -> _Rules:
    yield sieve.threads in BLOCK_SIZES, "threads must be a power of two from 32 to 1024"
    clusters = tuple(blocks for blocks in (1, 2, 4, 8, 16) if blocks <= device.largest_cluster)
    yield sieve.cluster in clusters, f"cluster must be one of {clusters} on {device.name}"
    # A full buffer drops to its k best, and must then have a free slot, unless there is nothing more to read.
    least = problem.k + 1 if length > problem.k else problem.k
    most = max_capacity(problem, sieve.threads)
    yield least <= sieve.capacity <= most, f"capacity must be from {least} to {most}"
    yield shared_bytes(problem, sieve) <= device.shared_per_block, "its buffer does not fit in shared memory"
    yield from _sample(sieve.sample_every, sieve.sample_rank, sieve.threads)
