"""The planner for LargeK, which takes more winners than a block can rank. It needs no GPU.

It decides between buckets and the radix select, and sizes the sample, the tiles and the buckets. The numbers of its
rules, each with its reason, are in large_k_policy.py.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from topklab.core.device import Device
from topklab.core.integers import ceil_div, clamp, previous_power_of_two
from topklab.core.problem import Problem
from topklab.kernels.sieve import large_k_sizes
from topklab.kernels.sieve.large_k_policy import (
    BucketsOrSelect,
    InPlaceOfLongRows,
    LargeBuckets,
    LargeGrid,
    LargeSample,
    OneBlockSelect,
)
from topklab.kernels.sieve.large_k_sampling import guess_for
from topklab.kernels.sieve.plan_types import Buckets, LargeK, LongRows
from topklab.kernels.sieve.policy import Scratch
from topklab.kernels.sieve.sizes import (
    MAX_PART_LENGTH,
    RESIDENT_THREADS,
    SECTOR_BYTES,
    entry_bytes,
    max_capacity,
)


class _Shape(NamedTuple):
    """The free choices of a plan with buckets. The rest follows from them."""

    threads: int
    filter_threads: int
    tiles: int
    every: int  # elements for each sample
    max_spacing: int  # samples for each bucket
    presampled: bool


def plan(problem: Problem, device: Device) -> LargeK:
    chosen = next(_plans_with_buckets(problem, device), None) if _prefers_buckets(problem, device) else None
    return chosen or _without_buckets(problem, device)


def candidates(problem: Problem, device: Device) -> Iterator[LargeK]:
    """The plans with each size of block and without buckets, for the autotuner to time."""
    yield from _plans_with_buckets(problem, device)
    yield _without_buckets(problem, device)


def in_place_of(long_rows: LongRows, problem: Problem, device: Device) -> LargeK | None:
    """The plan with buckets, if it is quicker than one that leaves the ranking of each row to a single block."""
    if problem.strides.axis != 1 or problem.rows * InPlaceOfLongRows.MIN_SMS_PER_ROW > device.sms:
        return None
    min_k = InPlaceOfLongRows.MIN_K_IN_PARTS if long_rows.parts > 1 else InPlaceOfLongRows.MIN_K_IN_CLUSTER
    return next(_plans_with_buckets(problem, device), None) if problem.k >= min_k else None


def one_block_select_is_quickest(problem: Problem, device: Device) -> bool:
    """Whether a radix select by one block for each row beats ranking on chip, even if that could take the problem."""
    if problem.sorted or problem.n > OneBlockSelect.MAX_LENGTH:
        return False
    if problem.rows < OneBlockSelect.MIN_ROWS_PER_SM * device.sms:
        return False
    if problem.strides.axis != 1:
        min_share = OneBlockSelect.MIN_SHARE_IF_STRIDED
    elif problem.dtype.itemsize == 1:
        min_share = OneBlockSelect.MIN_SHARE_FOR_BYTES
    else:
        min_share = OneBlockSelect.MIN_SHARE
    early = problem.dtype.itemsize in OneBlockSelect.EARLY_ITEMSIZES and problem.n >= OneBlockSelect.EARLY_MIN_LENGTH
    min_k = OneBlockSelect.EARLY_MIN_K if early else OneBlockSelect.MIN_K
    return problem.k >= min_k and problem.k >= min_share * problem.n


def _prefers_buckets(problem: Problem, device: Device) -> bool:
    if one_block_select_is_quickest(problem, device):
        return False
    itemsize = problem.dtype.itemsize
    max_share = (BucketsOrSelect.MAX_SHARE_IF_SORTED if problem.sorted else BucketsOrSelect.MAX_SHARE)[itemsize]
    if problem.sorted and itemsize == 2 and problem.n <= BucketsOrSelect.SHORT_ROW:
        max_share = BucketsOrSelect.MAX_SHARE_OF_SHORT_TWO_BYTE_ROW
    if problem.sorted and itemsize == 4 and problem.k > BucketsOrSelect.HUGE_K:
        max_share = BucketsOrSelect.MAX_SHARE_IF_HUGE
    if itemsize * problem.strides.axis >= SECTOR_BYTES:
        max_share = max(max_share, BucketsOrSelect.MIN_SHARE_IF_FAR_APART[itemsize])
    free_winners = device.sms * BucketsOrSelect.FREE_WINNERS_PER_SM
    if problem.sorted and itemsize > 1:
        free_winners = device.sms * BucketsOrSelect.FREE_WINNERS_PER_SM_BEFORE_PASSES
    return problem.rows * (problem.k - max_share * problem.n) <= free_winners


def _has_few_rows(problem: Problem, device: Device) -> bool:
    return problem.rows * LargeBuckets.MIN_SMS_PER_ROW_FOR_LARGE_FILTER <= device.sms


def _plans_with_buckets(problem: Problem, device: Device) -> Iterator[LargeK]:
    """Those that the device can run, the quickest first."""
    half = RESIDENT_THREADS // 2
    large, small = (RESIDENT_THREADS, RESIDENT_THREADS), (half, half)
    for threads, filter_threads in (large, small) if _has_few_rows(problem, device) else (small, large):
        if found := _with_buckets(problem, device, _shape_for(problem, device, threads, filter_threads)):
            yield found


def _shape_for(problem: Problem, device: Device, threads: int, filter_threads: int) -> _Shape:
    """The best shape for blocks of these sizes."""
    one_wave = max(1, device.sms * RESIDENT_THREADS // filter_threads // problem.rows)
    one_wave = min(one_wave, ceil_div(problem.n, LargeBuckets.MIN_ELEMENTS_PER_TILE))
    held_winners = int(large_k_sizes.held_survivors(problem, RESIDENT_THREADS) * LargeBuckets.HELD_FILL)
    waves = min(ceil_div(problem.k, one_wave * held_winners), max(1, threads // one_wave))
    tiles = max(min(waves * one_wave, threads), ceil_div(problem.n, MAX_PART_LENGTH))

    every = _sample_every(problem, device, filter_threads)
    is_small = problem.n // every <= LargeSample.MAX_SAMPLES_IN_FILTER and problem.strides.axis == 1
    presampled = not is_small and tiles * LargeSample.MIN_ELEMENTS_PER_COPY > every

    # A bucket must be likely to fit in its block.
    deviations = LargeBuckets.SIZE_DEVIATIONS
    room_in_samples = max_capacity(problem, threads) / every  # It must be at least s + deviations * sqrt(s).
    fitting_spacing = (math.sqrt(room_in_samples + deviations**2 / 4) - deviations / 2) ** 2
    return _Shape(threads, filter_threads, tiles, every, max(1, round(fitting_spacing)), presampled)


def _sample_every(problem: Problem, device: Device, filter_threads: int) -> int:
    samples = LargeSample.SAMPLES_PER_THREAD * filter_threads
    if problem.k >= LargeSample.LARGE_SHARE * problem.n:
        samples //= 2
    if not _has_few_rows(problem, device):
        every = clamp(problem.n // samples, LargeSample.MIN_EVERY, LargeSample.MAX_EVERY_AMONG_MANY)
    elif problem.n // LargeSample.MAX_EVERY <= LargeSample.MAX_SAMPLES_IN_FILTER:
        every = clamp(problem.n // samples, LargeSample.MIN_EVERY, LargeSample.MAX_EVERY)
    else:
        for_all_rows = problem.rows * problem.n // LargeSample.PRESAMPLES
        every = clamp(for_all_rows, LargeSample.MIN_EVERY_IF_PRESAMPLED, LargeSample.MAX_EVERY)
    for_length = min(problem.n // LargeSample.MAX_SAMPLES, LargeSample.MAX_EVERY_FOR_SAMPLES)

    # The groups must outnumber the sampled winners, or else the samples, so that each group has only one.
    max_groups = max_capacity(problem, filter_threads)
    for_groups = min(int(problem.k / (max_groups * LargeSample.MAX_SAMPLED_WINNERS)), problem.n // max_groups + 1)
    return max(every, for_length, for_groups) | 1


def _with_buckets(problem: Problem, device: Device, shape: _Shape) -> LargeK | None:
    """The plan of this shape, unless its sample holds too many winners or its buffers are too large."""
    # Every thread of the filter gets a group. A launch that takes the sample needs enough of them to fill the GPU.
    min_groups = shape.filter_threads
    if shape.presampled:
        for_samples = previous_power_of_two(problem.n // shape.every // LargeSample.PRESAMPLES_PER_GROUP)
        min_groups = clamp(for_samples, min_groups, LargeSample.MAX_PRESAMPLED_GROUPS)
    max_groups = max_capacity(problem, shape.filter_threads)
    found = guess_for(problem.n, problem.k, shape.every, LargeSample.RUN, min(min_groups, max_groups), max_groups)
    if found is None:
        return None
    guess, groups = found

    # All buckets are ranked at once if they can be, but they must not outnumber a block's threads.
    resident_blocks = device.sms * RESIDENT_THREADS // shape.threads
    in_one_wave = ceil_div(guess.rank, max(1, resident_blocks // problem.rows))
    spacing = min(max(in_one_wave, round(LargeBuckets.MIN_SIZE / shape.every)), shape.max_spacing)
    spacing = max(spacing, ceil_div(guess.rank, min(shape.threads, shape.filter_threads) - 1))
    most = ceil_div(guess.rank, spacing)
    prefetches = _has_few_rows(problem, device) and not shape.presampled
    buckets = Buckets(
        threads=shape.threads,
        tiles=shape.tiles,
        size=spacing * shape.every,
        most=most,
        groups=groups,
        run=LargeSample.RUN,
        filter_threads=shape.filter_threads,
        presampled=shape.presampled,
        prefetched_bytes=LargeSample.PREFETCHED_BYTES if prefetches else 0,
    )
    shared_bytes = max(large_k_sizes.filter_bytes(problem, buckets), large_k_sizes.rank_bytes(problem, buckets))

    def capacity_for(survivors: float) -> int:
        return shape.tiles * (math.ceil(min(survivors, problem.n) / shape.tiles) + LargeBuckets.TILE_EXTRA)

    table_entries = large_k_sizes.table_bytes(most, shape.tiles) // entry_bytes(problem) + groups * shape.presampled
    affordable = min((_affordable_entries(problem) - table_entries) // 2, MAX_PART_LENGTH)
    capacity = min(capacity_for(LargeBuckets.TILE_SLACK * guess.capacity), affordable)
    if capacity < guess.capacity or shared_bytes > device.shared_per_block or shape.tiles > shape.threads:
        return None
    # In a recovery every block of the launch gets a part. One without would wait, and keep another from starting.
    select_parts = max(_parts(problem, resident_blocks, problem.n), most)
    return LargeK(select_parts, select_parts, capacity, guess.every, guess.rank, buckets)


def _without_buckets(problem: Problem, device: Device) -> LargeK:
    """The radix select, and the radix sort if an order is asked for."""
    largest = min(_affordable_entries(problem) // 2, problem.n)  # The radix sort moves between two buffers.
    capacity = clamp(int(problem.k * LargeGrid.SPARE_CAPACITY), problem.k, largest)
    parts = _parts(problem, device.sms * device.threads_per_sm // LargeGrid.SORT_THREADS, problem.n)
    in_one_block = problem.n <= OneBlockSelect.MAX_LENGTH and problem.strides.axis == 1
    select_parts = 1 if in_one_block else _parts(problem, LargeGrid.SELECT_BLOCKS_PER_SM * device.sms, problem.n)
    evening_parts = min(
        LargeGrid.EVENING_BLOCKS_PER_SM * device.sms // problem.rows, problem.n // LargeGrid.MIN_EVENING_PART
    )
    return LargeK(
        parts=max(parts, LargeGrid.SORT_PARTS_PER_SELECT_PART * evening_parts),
        select_parts=max(select_parts, evening_parts),
        capacity=capacity,
        sample_every=0,
        sample_rank=0,
    )


def _affordable_entries(problem: Problem) -> int:
    """The entries that one row's two buffers may hold together."""
    scratch_bytes = problem.input_bytes // Scratch.INPUT_DIVISOR + Scratch.OUTPUT_MULTIPLE * problem.output_bytes
    return (scratch_bytes + Scratch.CANDIDATE_BYTES) // problem.rows // entry_bytes(problem) - Scratch.RESERVED_ENTRIES


def _parts(problem: Problem, blocks: int, length: int) -> int:
    """How many blocks one row gets, when all rows together may have `blocks`.

    It gets fewer if `length` elements would give each block too little work, and more if a part would be too long.
    """
    with_work = ceil_div(length, LargeGrid.MIN_ELEMENTS_PER_BLOCK)
    return max(min(blocks // problem.rows, with_work), ceil_div(problem.n, MAX_PART_LENGTH))
