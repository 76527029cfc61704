"""What the sieve's kernels require of a plan, for plans that a caller has edited."""

from collections.abc import Iterator
from typing import Any

from topklab.core.device import Device
from topklab.core.integers import ceil_div
from topklab.core.problem import Problem
from topklab.kernels.sieve.sampling import MOST_STEP
from topklab.kernels.sieve.shapes import (
    GUESS_THREADS,
    MOST_DEALT,
    MOST_PART,
    SAMPLES_PER_BUCKET,
    Buckets,
    LargeK,
    LongRows,
    Plan,
    ShortRows,
    Sieve,
    most_capacity,
    part_length,
    shared_bytes,
)
from topklab.kernels.variant import Refusal

_Rules = Iterator[tuple[bool, str]]
_UP_TO_32 = (1, 2, 4, 8, 16, 32)


def validate(problem: Problem, plan: Any, device: Device) -> Refusal | None:
    return next((Refusal(rule) for holds, rule in _rules(problem, plan, device) if not holds), None)


def _rules(problem: Problem, plan: Any, device: Device) -> _Rules:
    """Each rule may assume that those before it hold."""
    yield isinstance(plan, Plan), f"{type(plan).__name__} is not a plan of the sieve"
    if isinstance(plan, ShortRows):
        yield (
            plan.team in _UP_TO_32 and plan.each in _UP_TO_32[1:],
            "team (from 1) and each (from 2) must be powers of two up to 32",
        )
        yield (
            plan.slots_each in _UP_TO_32[:4] and plan.slots_each <= plan.each,
            "slots_each must be 1, 2, 4 or 8, and at most each",
        )
        yield problem.n <= plan.team * plan.each, "team * each must cover the row"
        slots = plan.team * plan.slots_each
        yield problem.k < slots or problem.n <= slots, "team * slots_each must be above k, or cover the row"
        return
    yield from _parts(problem, plan.parts)
    if isinstance(plan, LargeK):
        yield from _parts(problem, plan.select_parts)
        yield problem.k <= plan.capacity <= problem.n, "capacity must be from k to n"
        yield from _sample(plan.sample_every, plan.sample_rank, GUESS_THREADS)
        yield plan.capacity <= 1 << 31 or not plan.sample_every, "with a sample, capacity must be at most 2^31"
        yield isinstance(plan.buckets, Buckets | None), "buckets must be a Buckets or None"
        if plan.buckets:
            yield from _buckets(problem, plan.buckets, device, plan.capacity)
        return
    if isinstance(plan, LongRows):
        yield from _sieve(problem, plan.sieve, device, min(problem.n, part_length(problem.n, plan.parts)))
    else:
        yield plan.warps in (4, 8, 16, 32), "warps must be 4, 8, 16 or 32"
        yield problem.k < plan.slots, "k must be below 8 * warps"
        yield problem.n <= 1 << 31, "the axis must be at most 2^31 long"
        yield shared_bytes(problem, plan) <= device.shared_per_block, "its lists do not fit in shared memory"
    yield (plan.merge is None) == (plan.parts == 1), "merge must be given if there are several parts, and only then"
    if plan.merge:
        yield plan.parts * problem.k <= MOST_PART, "there must be at most 2^30 candidates per row"
        yield from _sieve(problem, plan.merge, device, plan.parts * problem.k)


def _parts(problem: Problem, parts: int) -> _Rules:
    yield 1 <= parts <= 1 << 16 and problem.rows * parts < 1 << 31, "parts must be from 1 to 2^16, under 2^31 in all"
    yield part_length(problem.n, parts) <= MOST_PART, "a part must be at most 2^30 long"


def _sample(every: int, rank: int, threads: int) -> _Rules:
    yield 0 <= every * threads <= MOST_STEP, "sample_every must be from 0 to 2^26 / threads"
    yield 0 <= rank <= threads and (rank > 0 or every == 0), "sample_rank must be from 1 to the thread count"


def _buckets(problem: Problem, buckets: Buckets, device: Device, capacity: int) -> _Rules:
    threads, fits = buckets.threads, most_capacity(problem, buckets.threads)
    yield threads in (64, 128, 256, 512, 1024), "threads must be a power of two from 64 to 1024"
    yield shared_bytes(problem, buckets) <= device.shared_per_block, "a bucket does not fit in shared memory"
    yield capacity < MOST_DEALT, "with buckets, capacity must be under 2^22"
    yield ceil_div(capacity, fits) <= buckets.tiles <= threads, f"tiles must be from capacity / {fits} to {threads}"
    least = max(2 * SAMPLES_PER_BUCKET, ceil_div(capacity, fits // SAMPLES_PER_BUCKET))
    yield least <= buckets.size <= MOST_PART, f"the buckets' size must be from {least} to 2^30"
    yield 1 <= buckets.most < threads, "the most buckets must be from 1 to below the thread count"
    yield problem.rows * max(buckets.tiles, buckets.most) < 1 << 31, "there must be under 2^31 blocks"


def _sieve(problem: Problem, sieve: Sieve, device: Device, length: int) -> _Rules:
    yield sieve.threads in (32, 64, 128, 256, 512, 1024), "threads must be a power of two from 32 to 1024"
    clusters = tuple(blocks for blocks in (1, 2, 4, 8, 16) if blocks <= device.largest_cluster)
    yield sieve.cluster in clusters, f"cluster must be one of {clusters} on {device.name}"
    least, most = problem.k + (length > problem.k), most_capacity(problem, sieve.threads)
    yield least <= sieve.capacity <= most, f"capacity must be from {least} to {most}"
    yield shared_bytes(problem, sieve) <= device.shared_per_block, "its buffer does not fit in shared memory"
    yield from _sample(sieve.sample_every, sieve.sample_rank, sieve.threads)
