"""Checks that the sieve's kernels can run a plan that a caller has edited, or that was stored."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from topklab.core.device import Device
from topklab.core.problem import Problem
from topklab.kernels.sieve.large_k_sizes import filter_bytes, filter_threads_of, groups_of, rank_bytes, run_of
from topklab.kernels.sieve.plan_types import (
    BinnedRows,
    Buckets,
    Columns,
    LargeK,
    LongRows,
    PlanOnCopy,
    ShortRows,
    Sieve,
    SplitRows,
    Tiers,
    Transposed,
)
from topklab.kernels.sieve.sampling import MAX_SAMPLE_STEP
from topklab.kernels.sieve.sizes import (
    BLOCK_SIZES,
    MAX_PART_LENGTH,
    MAX_ROUNDS,
    MAX_SHORT_INDEX_LENGTH,
    TILE_ITEMS,
    binned_fits,
    max_capacity,
    max_in_cut,
    max_items_per_thread,
    part_length,
    shared_bytes,
    sorted_at_once,
)
from topklab.kernels.sieve.transposed_launch import tile_count
from topklab.kernels.sieve.transposed_problem import contiguous_copy
from topklab.kernels.variant import Refusal

# A rule is whether it holds, and what to say if it does not. Rules are evaluated one at a time, so each may assume that
# those before it hold.
_Rules = Iterator[tuple[bool, str]]

_MAX_PARTS = 1 << 16
_MAX_PREFETCHED_BYTES = 1 << 17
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
        case BinnedRows():
            yield from _binned_rows(problem, plan, device, problem.n)
        case Tiers():
            yield from _tiers(problem, plan, device)
        case Transposed():
            yield from _transposed(problem, plan, device)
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


def _binned_rows(problem: Problem, plan: BinnedRows, device: Device, longest: int) -> _Rules:
    yield problem.n <= MAX_PART_LENGTH, "the axis must be at most 2^30 long"
    yield from _cluster(plan.threads, plan.cluster, device)
    yield problem.rows * plan.cluster < _GRID_LIMIT, "there must be under 2^31 blocks"
    most = max_items_per_thread(problem)
    yield plan.each in range(TILE_ITEMS, most + 1, TILE_ITEMS), f"each must be a multiple of 4, up to {most}"
    yield 0 <= plan.max_alone <= plan.threads * plan.each, "one block must be able to hold max_alone"
    can_prefetch = plan.prefetched_bytes in range(0, _MAX_PREFETCHED_BYTES + 1, 16)
    yield can_prefetch, f"prefetched_bytes must be a multiple of 16, up to {_MAX_PREFETCHED_BYTES}"
    sortable = max_capacity(problem, plan.threads)
    yield from _rounds(problem, plan)
    can_sort = not problem.sorted or sorted_at_once(problem, plan) <= sortable
    yield can_sort, f"a block of this size sorts at most {sortable} winners at once"
    if plan.stream:
        is_alike = (plan.stream.threads, plan.stream.cluster) == (plan.threads, plan.cluster)
        yield is_alike, "stream must have the same threads and cluster"
        yield from _sieve(problem, plan.stream, device, longest)
    else:
        yield longest <= max(plan.max_held, problem.k), "without stream, threads * each * cluster must cover the row"
    yield binned_fits(problem, plan, device.shared_per_block), "its winners do not fit in shared memory"


def _rounds(problem: Problem, plan: BinnedRows) -> _Rules:
    yield 1 <= plan.rounds <= MAX_ROUNDS, f"rounds must be from 1 to {MAX_ROUNDS}"
    divides_rounds = plan.copies.bit_count() == 1 and plan.copies > 0 and plan.rounds % plan.copies == 0
    yield divides_rounds, "copies must be a power of two that divides rounds"
    if plan.rounds > 1:
        yield problem.sorted and not problem.ragged, "rounds are only for sorted winners of rows of full length"
        yield plan.cluster == 1 and plan.stream is None, "rounds cannot have a cluster or a stream"
        yield problem.n <= plan.max_held, "with rounds, threads * each must cover the row even if all of it wins"
        yield problem.rows * plan.copies < _GRID_LIMIT, "there must be under 2^31 blocks"
        # With a smaller share, one round's cut could hold all of the next round's winners.
        least_share = max_in_cut(plan.threads)
        yield problem.k >= plan.rounds * least_share, f"each round must have at least {least_share} winners"


def _tiers(problem: Problem, plan: Tiers, device: Device) -> _Rules:
    yield problem.ragged, "only ragged rows have tiers"
    yield isinstance(plan.usual, BinnedRows), "usual must be a BinnedRows"
    yield isinstance(plan.short, ShortRows | BinnedRows | None), "short must be a ShortRows, a BinnedRows or None"
    yield isinstance(plan.split, SplitRows | None), "split must be a SplitRows or None"
    yield bool(plan.short or plan.split), "short or split must be given"
    yield from _binned_rows(problem, plan.usual, device, problem.n)
    if plan.short:
        yield 1 <= plan.max_short <= MAX_PART_LENGTH, "max_short must be from 1 to 2^30"
        yield 1 <= plan.listed_blocks <= _MAX_PARTS, "listed_blocks must be from 1 to 2^16"
        yield plan.usual.cluster == 1, "with short, the usual tier cannot have clusters"
    if isinstance(plan.short, ShortRows):
        yield from _short_rows(dataclasses.replace(problem, n=max(plan.max_short, problem.k)), plan.short)
    elif plan.short:
        yield from _binned_rows(problem, plan.short, device, min(plan.max_short, problem.n))
    if split := plan.split:
        yield split.max_rows in (2, 4, 8, 16, 32, 64), "max_rows must be a power of two from 2 to 64"
        yield max(plan.max_short, 1) <= split.above <= MAX_PART_LENGTH, "above must be from max_short to 2^30"
        for sieve in (split.sieve, split.merge):
            yield sieve.cluster == 1, "split rows cannot have clusters"
            yield from _sieve(problem, sieve, device, MAX_PART_LENGTH)


def _transposed(problem: Problem, plan: Transposed, device: Device) -> _Rules:
    yield problem.strides.axis != 1, "the rows are contiguous already"
    yield not problem.ragged, "only rows of full length can be transposed"
    yield problem.n <= MAX_PART_LENGTH, "the axis must be at most 2^30 long"
    yield tile_count(problem.rows, problem.n) < _GRID_LIMIT, "there must be under 2^31 blocks"
    yield isinstance(plan.on_copy, PlanOnCopy), "on_copy must be a ShortRows, a LongRows, a BinnedRows or a LargeK"
    yield from _rules(contiguous_copy(problem), plan.on_copy, device)


def _cluster(threads: int, cluster: int, device: Device) -> _Rules:
    yield threads in BLOCK_SIZES, "threads must be a power of two from 32 to 1024"
    clusters = tuple(blocks for blocks in (1, 2, 4, 8, 16) if blocks <= device.largest_cluster)
    yield cluster in clusters, f"cluster must be one of {clusters} on {device.name}"


def _columns(problem: Problem, plan: Columns, device: Device) -> _Rules:
    yield plan.warps in (4, 8, 16, 32), "warps must be 4, 8, 16 or 32"
    yield plan.rows in (4, 8, 16, 32), "rows must be 4, 8, 16 or 32"
    yield problem.k < plan.slots, f"k must be below {plan.slots}"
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
    yield isinstance(plan.buckets, Buckets | None), "buckets must be a Buckets or None"
    if plan.buckets:
        yield from _buckets(problem, plan, plan.buckets, device)
    else:
        yield problem.k <= plan.capacity <= problem.n, "capacity must be from k to n"


def _parts(problem: Problem, parts: int) -> _Rules:
    yield (
        1 <= parts <= _MAX_PARTS and problem.rows * parts < _GRID_LIMIT,
        "parts must be from 1 to 2^16, under 2^31 in all",
    )
    yield part_length(problem.n, parts) <= MAX_PART_LENGTH, "a part must be at most 2^30 long"


def _sample(every: int, rank: int, threads: int) -> _Rules:
    yield 0 <= every * threads <= MAX_SAMPLE_STEP, "sample_every must be from 0 to 2^26 / threads"
    yield 0 <= rank <= threads and (rank > 0 or every == 0), "sample_rank must be from 1 to the thread count"


def _buckets(problem: Problem, plan: LargeK, buckets: Buckets, device: Device) -> _Rules:
    threads = (buckets.threads, filter_threads_of(problem, buckets))
    groups = groups_of(buckets)
    yield all(each in BLOCK_SIZES[1:] for each in threads), "threads must be a power of two from 64 to 1024"
    fits = max_capacity(problem, threads[1])
    yield 1 <= groups <= fits, f"groups must be from 1 to {fits}"
    yield run_of(buckets) in (1, 2, 4, 8, 16), "run must be a power of two up to 16"
    yield (
        (buckets.prefetched_bytes or 0) in range(0, 1 << 24, 16),
        "prefetched_bytes must be a multiple of 16 under 2^24",
    )
    shared = max(filter_bytes(problem, buckets), rank_bytes(problem, buckets))
    yield shared <= device.shared_per_block, "a bucket or the sample does not fit in shared memory"
    yield problem.k <= plan.capacity <= MAX_PART_LENGTH, "with buckets, capacity must be from k to 2^30"
    yield 0 <= plan.sample_every <= MAX_SAMPLE_STEP, "sample_every must be from 0 to 2^26"
    yield not 0 < plan.sample_every * MAX_PART_LENGTH < problem.n, "there must be at most 2^30 samples"
    yield bool(plan.sample_every) <= plan.sample_rank <= groups, "sample_rank must be from 1 to the number of groups"
    yield 1 <= buckets.tiles <= buckets.threads, "tiles must be from 1 to the thread count"
    yield from _parts(problem, buckets.tiles)
    yield 1 <= buckets.size <= MAX_PART_LENGTH, "the buckets' size must be from 1 to 2^30"
    yield 1 <= buckets.most < min(threads), "the most buckets must be from 1 to below the thread count"
    yield problem.rows * buckets.most < _GRID_LIMIT, "there must be under 2^31 blocks"


def _sieve(problem: Problem, sieve: Sieve, device: Device, length: int) -> _Rules:
    yield from _cluster(sieve.threads, sieve.cluster, device)
    # A full buffer drops to its k best, and must then have a free slot, unless there is nothing more to read.
    least = problem.k + 1 if length > problem.k else problem.k
    most = max_capacity(problem, sieve.threads)
    yield least <= sieve.capacity <= most, f"capacity must be from {least} to {most}"
    yield shared_bytes(problem, sieve) <= device.shared_per_block, "its buffer does not fit in shared memory"
    yield from _sample(sieve.sample_every, sieve.sample_rank, sieve.threads)
