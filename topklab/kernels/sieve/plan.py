"""The sieve's planner: which of its seven families of kernel takes a problem, and with what sizes. It needs no GPU.

The rules are here, and their numbers, each with its reason, in policy.py. A function that returns None has found that
its family cannot take the problem, or would be slow at it.
"""

import dataclasses
import itertools
from collections.abc import Iterator

from topklab.core.device import PORTABLE_CLUSTER_BLOCKS, Device
from topklab.core.integers import ceil_div, clamp, next_power_of_two
from topklab.core.problem import Problem
from topklab.kernels.sieve import (
    binned_plan,
    columns_plan,
    large_k_plan,
    policy,
    ragged_plan,
    rounds_plan,
    short_plan,
    transposed_plan,
)
from topklab.kernels.sieve.block_plan import sieve_for_each_row, sieve_near_size, sieve_of_size
from topklab.kernels.sieve.plan_types import (
    BinnedRows,
    Columns,
    LargeK,
    LongRows,
    Plan,
    PlanOnCopy,
    ShortRows,
    Sieve,
    Transposed,
)
from topklab.kernels.sieve.sizes import (
    MAX_PART_LENGTH,
    RESIDENT_THREADS,
    SECTOR_BYTES,
    entry_bytes,
    held_items_per_thread,
    max_capacity,
    max_items_per_thread,
    part_length,
)
from topklab.kernels.sieve.transposed_problem import contiguous_copy


def plan(problem: Problem, device: Device) -> Plan:
    """The first family that takes the problem. LargeK takes any."""
    chosen: Plan | None = _across_rows(problem, device) or _short_rows(problem, device)
    chosen = chosen or ragged_plan.plan(problem, device) or rounds_plan.plan(problem, device)
    return chosen or binned_plan.plan(problem, device) or _by_a_bound(problem, device)


def _by_a_bound(problem: Problem, device: Device) -> LongRows | BinnedRows | LargeK:
    chosen: LongRows | LargeK | None = None
    if not large_k_plan.one_block_select_is_quickest(problem, device):
        chosen = _held_rows(problem, device)
        if chosen is None and (long_rows := _long_rows(problem, device)):
            chosen = large_k_plan.in_place_of(long_rows, problem, device) or long_rows
    return chosen or binned_plan.in_place_of_large_k(problem, device) or large_k_plan.plan(problem, device)


def of_each_family(problem: Problem, device: Device) -> Iterator[Plan]:
    """The plan that each family would make for the problem, whether or not `plan` would choose that family."""
    plans: list[Plan | None] = [
        short_plan.plan(problem, device),
        _columns(problem, device),
        _transposed(problem, device),
        _held_rows(problem, device),
        _long_rows(problem, device),
        large_k_plan.plan(problem, device),
    ]
    if problem.strides.axis == 1 and not problem.ragged:
        plans += [binned_plan.for_few_rows(problem, device), binned_plan.for_many_rows(problem, device, problem.n)]
    return filter(None, [*plans, *rounds_plan.candidates(problem, device)])


def candidates(problem: Problem, device: Device) -> Iterator[Plan]:
    """Each family's plan and those near the chosen one, for the autotuner. Some may break the kernels' limits."""
    yield from of_each_family(problem, device)
    if problem.strides.axis == 1 and not problem.ragged:
        yield from binned_plan.candidates(problem, device)
    match plan(problem, device):
        case ShortRows() as short_rows:
            yield from short_plan.candidates(short_rows)
        case LongRows(sieve, parts, merge):
            block_sizes = (sieve.threads // 2, sieve.threads, sieve.threads * 2)
            clusters = {max(1, sieve.cluster // 2), sieve.cluster, min(sieve.cluster * 2, device.largest_cluster)}
            for threads, cluster in itertools.product(block_sizes, clusters):
                if other_sieve := sieve_of_size(problem, device, part_length(problem.n, parts), threads, cluster):
                    yield LongRows(other_sieve, parts, merge)
                if held := held_by(problem, threads, cluster):
                    yield held
        case LargeK():
            yield from large_k_plan.candidates(problem, device)
        case Columns() as columns:
            yield from columns_plan.candidates(columns)
        case Transposed():
            yield from _transposed_candidates(problem, device)
            if rival := _columns(problem, device):
                yield from columns_plan.candidates(rival)


def _transposed_candidates(problem: Problem, device: Device) -> Iterator[Transposed]:
    for on_copy in candidates(contiguous_copy(problem), device):
        assert isinstance(on_copy, PlanOnCopy), "the copy's rows are contiguous and full"
        if transposed := transposed_plan.within_scratch_limit(problem, on_copy):
            yield transposed


def whole_row_sieve(problem: Problem, device: Device) -> Sieve | None:
    """One block or cluster for each row, with no parts, for operators that go on with a row's winners on the chip."""
    if held := _held_rows(problem, device):
        return held.sieve
    return sieve_for_each_row(problem, device, problem.n, problem.n * problem.dtype.itemsize)


def _across_rows(problem: Problem, device: Device) -> Columns | Transposed | None:
    """The two families that read neighbouring rows together."""
    columns = _columns(problem, device)
    transposed = _transposed(problem, device) if transposed_plan.is_quicker(problem, columns) else None
    # The copy must also fit the scratch limit at every larger k. Where it stopped fitting, the time would double.
    if transposed and all(_transposed(larger, device) for larger in transposed_plan.with_more_winners(problem)):
        return transposed
    return columns


def _columns(problem: Problem, device: Device) -> Columns | None:
    whole = columns_plan.whole_rows(problem, device)
    if whole is None:
        return None
    parts = _affordable_parts(problem, columns_plan.wanted_parts(problem, device, whole))
    chosen = columns_plan.spread(problem, device, dataclasses.replace(whole, parts=parts))
    merge = _merge(problem, device, parts)
    return dataclasses.replace(chosen, merge=merge) if chosen and (merge or parts == 1) else None


def _transposed(problem: Problem, device: Device) -> Transposed | None:
    if not transposed_plan.can_transpose(problem):
        return None
    on_copy = plan(contiguous_copy(problem), device)
    assert isinstance(on_copy, PlanOnCopy), "the copy's rows are contiguous and full"
    return transposed_plan.within_scratch_limit(problem, on_copy)


def _short_rows(problem: Problem, device: Device) -> ShortRows | None:
    return None if binned_plan.beats_short_rows(problem, device) else short_plan.plan(problem, device)


def _held_rows(problem: Problem, device: Device) -> LongRows | None:
    row_threads = next_power_of_two(ceil_div(problem.n, max_items_per_thread(problem)))  # that hold one row
    min_threads = max(
        clamp(row_threads, policy.Held.MIN_THREADS, policy.Held.THREADS_BEFORE_CLUSTER),
        next_power_of_two(policy.Held.THREADS_PER_WINNER * problem.k),
    )
    threads = max(min_threads, row_threads // min(PORTABLE_CLUSTER_BLOCKS, device.largest_cluster))
    if threads > policy.Held.MAX_THREADS and problem.rows <= policy.Held.MAX_ROWS_FOR_LARGEST_CLUSTER:
        threads = max(min_threads, policy.Held.MAX_THREADS, row_threads // device.largest_cluster)
    if threads > policy.Held.MAX_THREADS:
        return None
    if problem.rows * max(row_threads, threads) > device.sms * policy.Held.MAX_THREADS_PER_SM:
        return None
    return held_by(problem, threads, cluster=ceil_div(row_threads, threads))


def held_by(problem: Problem, threads: int, cluster: int) -> LongRows | None:
    """The plan in which a cluster of this shape holds the row, if it can."""
    wanted = max(policy.Held.CAPACITY_PER_WINNER * problem.k * cluster, policy.Held.CAPACITY_PER_THREAD * threads)
    capacity = min(wanted, max_capacity(problem, threads))
    if threads < policy.Held.MIN_THREADS_PER_WINNER * problem.k:
        return None
    if capacity // cluster < policy.Held.MIN_CAPACITY_PER_WINNER * problem.k:
        return None
    held = LongRows(Sieve(threads, capacity, sample_every=1, sample_rank=problem.k, cluster=cluster))
    return held if held_items_per_thread(problem, held) else None


def _long_rows(problem: Problem, device: Device) -> LongRows | None:
    """One block or cluster for each row, unless parts and a merge would end sooner."""
    # What reading a row fetches. A strided element costs its whole stride, up to a sector.
    row_bytes = problem.n * min(problem.dtype.itemsize * max(problem.strides.axis, 1), SECTOR_BYTES)
    whole = sieve_for_each_row(problem, device, problem.n, row_bytes) if problem.n <= MAX_PART_LENGTH else None
    if whole:
        if in_two_waves := _in_two_waves(problem, device, whole):
            return in_two_waves
        # Both costs are times, measured in the bytes that one SM reads meanwhile.
        share = policy.Parts.SATURATING_SMS if problem.strides.axis == 1 else policy.Parts.SATURATING_SMS_IF_STRIDED
        cost_in_parts = problem.rows * row_bytes / (device.sms * share) + policy.Parts.LAUNCH_COST_BYTES
        if row_bytes / whole.cluster < cost_in_parts:
            return LongRows(whole)

    parts_to_fill = min(device.sms // problem.rows, row_bytes // policy.Parts.MIN_BYTES)
    wanted_parts = max(parts_to_fill, problem.n // policy.Parts.LONG_PART)
    if in_parts := _in_parts(problem, device, wanted_parts, policy.Parts.THREADS):
        return in_parts
    return LongRows(whole) if whole else None


def _in_two_waves(problem: Problem, device: Device, whole: Sieve) -> LongRows | None:
    """Split the rows into parts if one block for each row would fill most but not all of the GPU. See policy.Waves."""
    fill = problem.rows * whole.threads / (device.sms * RESIDENT_THREADS)
    if whole.cluster > 1 or not policy.Waves.MIN_FILL < fill < policy.Waves.MAX_FILL:
        return None
    if problem.n * problem.dtype.itemsize < policy.Waves.MIN_ROW_BYTES or problem.k > policy.SMALL_K:
        return None
    wanted_parts = max(policy.Waves.MIN_PARTS, policy.Waves.BLOCKS_PER_SM * device.sms // problem.rows)
    return _in_parts(problem, device, wanted_parts, policy.Waves.THREADS)


def _in_parts(problem: Problem, device: Device, wanted_parts: int, wanted_threads: int) -> LongRows | None:
    parts = _affordable_parts(problem, wanted_parts)
    sieve = sieve_near_size(problem, device, part_length(problem.n, parts), wanted_threads, cluster=1)
    merge = _merge(problem, device, parts)
    return LongRows(sieve, parts, merge) if sieve and merge else None


def _affordable_parts(problem: Problem, wanted: int) -> int:
    """As many of the wanted parts as the scratch memory has room for, but enough that none is too long."""
    scratch_bytes = problem.input_bytes // policy.Scratch.INPUT_DIVISOR + policy.Scratch.CANDIDATE_BYTES
    affordable = scratch_bytes // (problem.rows * problem.k * entry_bytes(problem))
    return max(min(wanted, affordable), ceil_div(problem.n, MAX_PART_LENGTH))


def _merge(problem: Problem, device: Device, parts: int) -> Sieve | None:
    """The launch that selects among the parts' candidates."""
    if parts == 1:
        return None
    length = parts * problem.k
    return sieve_for_each_row(problem, device, length, length * entry_bytes(problem))
