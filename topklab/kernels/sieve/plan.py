"""Which of the sieve's five kernel families takes a problem, and in what shape. Pure.

Constants were tuned on an H100, over fp32 and bf16 rows of 2^7 to 2^28 normal values.
"""

import functools
import itertools
from collections.abc import Iterator

from topklab.core.device import Device
from topklab.core.integers import ceil_div, clamp, next_power_of_two, previous_power_of_two
from topklab.core.problem import Problem
from topklab.kernels.sieve import large_k_plan
from topklab.kernels.sieve.sampling import cheapest_guess
from topklab.kernels.sieve.shapes import (
    MOST_PART,
    SECTOR_BYTES,
    WARP,
    Columns,
    LargeK,
    LongRows,
    Plan,
    ShortRows,
    Sieve,
    block_bytes,
    entry_bytes,
    held_each,
    most_capacity,
    most_each,
    part_length,
    shared_bytes,
)

RESIDENT_THREADS = 1024  # per SM, at the 64 registers that the kernels are held to
BLOCK_SIZES = (32, 64, 128, 256, 512, 1024)


def plan(problem: Problem, device: Device) -> Plan:
    if large_k_plan.selects_sooner(problem, device):
        return large_k_plan.plan(problem, device)
    chosen = _columns(problem, device) or _short(problem, device) or _held(problem, device) or _long(problem, device)
    return chosen or large_k_plan.plan(problem, device)


def candidates(problem: Problem, device: Device) -> Iterator[Plan]:
    """Neighbours of the plan, for the autotuner. Some may break the kernels' limits."""
    match chosen := plan(problem, device):
        case ShortRows(team, each, slots_each):
            for other in (team // 2, team * 2):
                if other:
                    yield ShortRows(other, team * each // other, max(1, team * slots_each // other))
        case LongRows(sieve, parts, merge):
            clusters = {max(1, sieve.cluster // 2), sieve.cluster, min(sieve.cluster * 2, device.largest_cluster)}
            for shape in itertools.product((sieve.threads // 2, sieve.threads, sieve.threads * 2), clusters):
                if other_sieve := sieve_of(problem, device, part_length(problem.n, parts), *shape):
                    yield LongRows(other_sieve, parts, merge)
                if held := held_by(problem, *shape):
                    yield held
        case LargeK():
            yield from large_k_plan.candidates(problem, device)
            yield from filter(None, [_long(problem, device)])
        case Columns():
            yield from (Columns(warps, chosen.parts, chosen.merge) for warps in (chosen.warps // 2, chosen.warps * 2))


def _short(problem: Problem, device: Device) -> ShortRows | None:
    span = max(8, next_power_of_two(problem.n))
    slots = clamp(next_power_of_two(2 * problem.k), 8, span)
    team = max(1, span // most_each(problem), slots // (most_each(problem) // 4))
    if team > WARP:
        return None
    if problem.strides.axis == 1:
        # Small teams shuffle least. But a team that can halve its registers without adding slots gains more from
        # occupancy, and while SMs stand idle, the largest team ends soonest.
        if slots == 2 * team < WARP or problem.rows * team < device.sms * 128:
            team = clamp(span // 8, team, 2 * team if problem.rows * team >= device.sms * 128 else WARP)
        team = max(team, min(4, span // 8))  # four lanes fill a sector
    return ShortRows(team, span // team, max(1, slots // team))


def _columns(problem: Problem, device: Device) -> Columns | None:
    if problem.strides.axis == 1 or problem.strides.inner != 1 or problem.inner < 8:
        return None
    lists = Columns(warps=8 if problem.k <= 16 else 16 if problem.k <= 32 else 32)
    if problem.k > (128 if entry_bytes(problem) == 8 else 32) or shared_bytes(problem, lists) > device.shared_per_block:
        return None
    # A block sorts 32 lists at least twice, which only pays on long rows and an input too large to read strided.
    if not 4 * lists.slots <= problem.n <= 1 << 31 or problem.rows * problem.n < lists.slots << 16:
        return None
    wanted = device.sms * RESIDENT_THREADS // (lists.warps * WARP * ceil_div(problem.rows, WARP))
    parts = _affordable_parts(problem, min(wanted, problem.n // (8 * lists.slots)))
    merge = _merge(problem, device, parts)
    return Columns(lists.warps, parts, merge) if merge or parts == 1 else None


def _held(problem: Problem, device: Device) -> LongRows | None:
    """Every thread pays for two rankings, and every block adds k survivors: so as few of both as hold the row."""
    needed = next_power_of_two(ceil_div(problem.n, most_each(problem)))
    least = max(min(needed, 256), 128, next_power_of_two(4 * problem.k))
    threads = max(least, needed // min(8, device.largest_cluster))
    if threads > 512 and problem.rows <= 4:  # a GPC takes only one of the largest clusters
        threads = max(least, 512, needed // device.largest_cluster)
    # Beyond that, or once SMs run several blocks, sampling and streaming cost less.
    if threads > 512 or problem.rows * max(needed, threads) > device.sms * 256:
        return None
    return held_by(problem, threads, ceil_div(needed, threads))


def held_by(problem: Problem, threads: int, cluster: int) -> LongRows | None:
    # Up to k = threads / 2, a block leaves about 1.4 k survivors; more where neighbours are alike.
    capacity = min(most_capacity(problem, threads), max(4 * problem.k * cluster, 2 * threads))
    held = LongRows(Sieve(threads, capacity, 1, problem.k, cluster))
    return held if held_each(problem, held) and 2 * problem.k <= min(threads, capacity // cluster) else None


def _long(problem: Problem, device: Device) -> LongRows | None:
    row_bytes = problem.n * min(problem.dtype.itemsize * max(problem.strides.axis, 1), SECTOR_BYTES)
    whole = _spread(problem, device, problem.n, row_bytes) if problem.n <= MOST_PART else None
    # 40% of the SMs can use all the bandwidth, but strided rows keep them all busy with sectors. A second launch
    # costs as much as one SM's reading 256 KiB.
    enough = device.sms * (0.4 if problem.strides.axis == 1 else 0.8)
    if whole and (evened := _evened_out(problem, device, whole)):
        return evened
    if whole and row_bytes / whole.cluster < problem.rows * row_bytes / enough + (256 << 10):
        return LongRows(whole)
    parts = _affordable_parts(problem, max(min(device.sms // problem.rows, row_bytes >> 17), problem.n >> 22))
    sieve = _sieve(problem, device, part_length(problem.n, parts), 1024, 1)
    merge = _merge(problem, device, parts)
    if sieve and merge:
        return LongRows(sieve, parts, merge)
    return LongRows(whole) if whole else None


def _evened_out(problem: Problem, device: Device, whole: Sieve) -> LongRows | None:
    """Long rows that fill most of the GPU once end at different times. Two waves of parts end together."""
    filled = problem.rows * whole.threads / (device.sms * RESIDENT_THREADS)
    if whole.cluster > 1 or not 0.6 < filled < 0.9 or problem.n * problem.dtype.itemsize < 3 << 20 or problem.k > 128:
        return None
    parts = _affordable_parts(problem, max(5, 4 * device.sms // problem.rows))
    sieve, merge = _sieve(problem, device, part_length(problem.n, parts), 512, 1), _merge(problem, device, parts)
    return LongRows(sieve, parts, merge) if sieve and merge else None


def _affordable_parts(problem: Problem, wanted: int) -> int:
    """Candidates may take 4% of the input plus 1 MiB."""
    most = (problem.input_bytes // 25 + (1 << 20)) // (problem.rows * problem.k * entry_bytes(problem))
    return max(min(wanted, most), ceil_div(problem.n, MOST_PART))


def _merge(problem: Problem, device: Device, parts: int) -> Sieve | None:
    length = parts * problem.k
    return _spread(problem, device, length, length * entry_bytes(problem)) if parts > 1 else None


def _spread(problem: Problem, device: Device, length: int, size: int) -> Sieve | None:
    """Give each row of `size` bytes as many threads as keep the GPU full, while each still has a few loads to do."""
    cluster = 1
    if device.has_clusters:  # a cluster lies within one GPC, so larger ones leave some SMs unused
        cluster = previous_power_of_two(min(8, device.largest_cluster, device.sms // problem.rows, size // (12 << 10)))
        cluster //= 2 if cluster > 2 and problem.rows * cluster > 0.85 * device.sms else 1
    # Every thread pays for both rankings, so 1024 of them need a long share to be worth it.
    to_fill = previous_power_of_two(device.sms * RESIDENT_THREADS // (problem.rows * cluster))
    share = max(size // 64 // cluster, length // 32 // cluster, min(length, 2 * problem.k))
    alone = min(to_fill, next_power_of_two(share), 1024 if size // cluster > 128 << 10 else 512)
    # Among many rows, a block should have at least four tiles per warp, and few survivors per thread.
    crowded = max(min(previous_power_of_two(size // 256), 256), min(previous_power_of_two(size // 256), problem.k, 512))
    return _sieve(problem, device, length, max(WARP, previous_power_of_two(crowded), alone), cluster)


def _sieve(problem: Problem, device: Device, length: int, wanted_threads: int, cluster: int) -> Sieve | None:
    """The block nearest to the wanted size that can hold the survivors, larger ones first."""
    sizes = sorted(BLOCK_SIZES, key=lambda threads: (threads < wanted_threads, abs(threads - wanted_threads)))
    return next(filter(None, (sieve_of(problem, device, length, threads, cluster) for threads in sizes)), None)


def sieve_of(problem: Problem, device: Device, length: int, threads: int, cluster: int) -> Sieve | None:
    room = (device.shared_per_block - block_bytes(problem, threads, 0)) // entry_bytes(problem)
    most = min(most_capacity(problem, threads), room)
    if most < max(threads, problem.k):
        return None
    everything = Sieve(threads, max(length, problem.k), 0, 0) if length <= most else None
    if everything and length <= max(3 * problem.k, 2 * threads):
        return everything
    # A cluster shares the read but not the ranking, so its survivors cost more.
    guess_within = functools.partial(
        cheapest_guess, length, problem.k, threads, most_samples=length / 3, survivor_cost=4 if cluster == 1 else 16
    )
    # Loads in flight need lines of the L1 cache. A small k has the choice, and leaves it 64 KiB of an SM's memory.
    spared = (device.shared_per_sm - (64 << 10)) * threads // RESIDENT_THREADS - block_bytes(problem, threads, 0) - 1024
    guess = (
        problem.k <= 128 and threads >= 512 and guess_within(min(most, spared // entry_bytes(problem)))
    ) or guess_within(most)
    if guess is None:
        return everything
    # Room beyond the guess's needs helps on lumpy data, but all shared memory is taken from the L1 cache.
    capacity = min(most, max(guess.capacity, (40 if threads >= 512 else 32) * threads // entry_bytes(problem)))
    return Sieve(threads, capacity, guess.every, guess.rank, cluster)
