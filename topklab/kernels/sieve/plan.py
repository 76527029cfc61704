"""The sieve's plans: which of its four kernel families takes a problem, and in what shape. Pure."""

from dataclasses import dataclass

from topklab.core.device import Device
from topklab.core.integers import ceil_div, clamp, next_power_of_two, previous_power_of_two
from topklab.core.problem import Problem
from topklab.kernels.sieve.sampling import cheapest_guess

WARP = 32
RESIDENT_THREADS = 1024  # per SM, at the 64 registers that the kernels are held to
MOST_PART = 1 << 30  # positions within a part are 32-bit
MOST_BLOCK_K = 4096


@dataclass(frozen=True)
class ShortRows:
    """A team of lanes holds a row in registers."""

    team: int  # lanes per row
    each: int  # elements per lane
    slots_each: int  # ranking slots per lane


@dataclass(frozen=True)
class Sieve:
    """How a block or cluster works through one stretch of elements or candidates."""

    threads: int
    each: int  # buffer slots per thread
    sample_every: int  # 0: no sample
    sample_rank: int
    cluster: int = 1
    in_flight: int = 4  # 16-byte loads per thread
    prefetch_lines: int = 0  # per thread, asked of L2 while the bound is found

    @property
    def capacity(self) -> int:
        return self.threads * self.each


@dataclass(frozen=True)
class LongRows:
    """A block or cluster streams a row. With several parts, each leaves k candidates for `merge`."""

    sieve: Sieve
    parts: int = 1
    merge: Sieve | None = None


@dataclass(frozen=True)
class Columns:
    """A block takes 32 rows that are neighbours in memory."""

    warps: int
    parts: int = 1
    merge: Sieve | None = None
    prefetch: bool = True

    @property
    def slots(self) -> int:
        return 8 * self.warps


@dataclass(frozen=True)
class LargeK:
    """Survivors and winners live in global memory, and every step is a launch."""

    parts: int  # blocks that filter one row
    select_parts: int  # blocks that select among its survivors
    capacity: int  # survivors per row
    sample_every: int  # 0: no sample, a plain radix select
    sample_rank: int


Plan = ShortRows | LongRows | Columns | LargeK


def entry_bytes(problem: Problem) -> int:
    """A key with its index."""
    return 16 if problem.dtype.itemsize == 8 or problem.n > 1 << 31 else 8


def vector_width(problem: Problem, merges: bool) -> int:
    """Elements per load in the filter."""
    if merges:
        return 16 // entry_bytes(problem)
    return min(8, 16 // problem.dtype.itemsize) if problem.strides.axis == 1 else 1


def ranking_bytes(problem: Problem, capacity: int) -> int:
    """Shared memory of a Ranking, with room for a few variables beside it."""
    return capacity * (entry_bytes(problem) + 4) + capacity // 8 + 512


def shared_bytes(problem: Problem, stage: Sieve | Columns) -> int:
    if isinstance(stage, Columns):
        return WARP * (stage.slots + 1) * entry_bytes(problem) + WARP * 4
    return ranking_bytes(problem, stage.capacity) + stage.threads * 2 * (16 + 4)


def least_capacity(problem: Problem, length: int, merges: bool) -> int:
    """A buffer that can overflow must have room for one warp's entries after it is cut down to k."""
    return max(problem.k, min(length, problem.k + WARP * vector_width(problem, merges)))


def part_length(n: int, parts: int) -> int:
    return n if parts == 1 else ceil_div(ceil_div(n, 128), parts) * 128


def plan(problem: Problem, device: Device) -> Plan:
    return _columns(problem, device) or _short(problem, device) or _long(problem, device) or _large_k(problem, device)


def _short(problem: Problem, device: Device) -> ShortRows | None:
    most_each = 16 if problem.dtype.itemsize == 8 else 32
    span = max(8, next_power_of_two(problem.n))
    slots = clamp(next_power_of_two(2 * problem.k), 8, span)
    # The smallest team has the fewest shuffles per row; but while SMs stand idle, a larger one ends sooner.
    team = max(1, span // most_each, slots // (most_each // 4))
    if team > WARP:
        return None
    if problem.strides.axis == 1:
        team = max(team, min(4, span // 8))  # four lanes fill a sector
        if problem.rows * team < device.sms * 128:
            team = clamp(span // 8, team, WARP)
    return ShortRows(team, span // team, max(1, slots // team))


def _columns(problem: Problem, device: Device) -> Columns | None:
    if problem.strides.axis == 1 or problem.strides.inner != 1 or problem.inner < 8:
        return None
    warps = 8 if problem.k <= 16 else 16 if problem.k <= 32 else 32
    if (
        not (128 < problem.n <= 1 << 31 and problem.k <= 128)
        or shared_bytes(problem, Columns(warps)) > device.shared_per_block
    ):
        return None
    wanted = device.sms * RESIDENT_THREADS // (warps * WARP * ceil_div(problem.rows, WARP))
    parts = _affordable_parts(problem, min(wanted, problem.n // (64 * warps)))  # at least four batches each
    merge = _merge(problem, device, parts)
    return Columns(warps, parts, merge) if merge or parts == 1 else None


def _long(problem: Problem, device: Device) -> LongRows | None:
    if problem.k > MOST_BLOCK_K:
        return None
    whole = _spread(problem, device, problem.n, merges=False)
    # One SM reads about 1/50 of the GPU's bandwidth, and a second launch costs as much as its reading 256 KiB.
    row_bytes = problem.n * problem.dtype.itemsize
    if (
        whole
        and problem.n <= MOST_PART
        and row_bytes / whole.cluster < problem.input_bytes / (0.4 * device.sms) + (256 << 10)
    ):
        return LongRows(whole)
    parts = _affordable_parts(problem, max(min(2 * device.sms // problem.rows, row_bytes >> 16), problem.n >> 21))
    sieve = _sieve(problem, device, part_length(problem.n, parts), 512, 1, merges=False)
    merge = _merge(problem, device, parts)
    if sieve and merge:
        return LongRows(sieve, parts, merge)
    return LongRows(whole) if whole and problem.n <= MOST_PART else None


def _affordable_parts(problem: Problem, wanted: int) -> int:
    """Candidates may take 4% of the input plus 1 MiB."""
    most = (problem.input_bytes // 25 + (1 << 20)) // (problem.rows * problem.k * entry_bytes(problem))
    return max(min(wanted, most), ceil_div(problem.n, MOST_PART))


def _merge(problem: Problem, device: Device, parts: int) -> Sieve | None:
    return _spread(problem, device, parts * problem.k, merges=True) if parts > 1 else None


def _spread(problem: Problem, device: Device, length: int, merges: bool) -> Sieve | None:
    """Give each row as many threads as keep the GPU full, while each still has a few loads to do."""
    loads = ceil_div(length, vector_width(problem, merges))
    cluster = 1
    if device.has_clusters:
        cluster = previous_power_of_two(min(8, device.sms // problem.rows, loads // 1536))
    to_fill = previous_power_of_two(device.sms * RESIDENT_THREADS // (problem.rows * cluster))
    threads = max(
        clamp(previous_power_of_two(loads // 16), WARP, 256),
        min(to_fill, next_power_of_two(loads // cluster // 4), 1024),
    )
    return _sieve(problem, device, length, threads, cluster, merges)


def _sieve(
    problem: Problem, device: Device, length: int, least_threads: int, cluster: int, merges: bool
) -> Sieve | None:
    """The smallest block of at least `least_threads` whose buffer holds the survivors."""
    fitting = [
        shape
        for threads in (32, 64, 128, 256, 512, 1024)
        for each in (4, 8)
        if (shape := Sieve(threads, each, 0, 0, cluster)).capacity >= least_capacity(problem, length, merges)
        and shared_bytes(problem, shape) <= device.shared_per_block
    ]
    least_threads = min(least_threads, max((shape.threads for shape in fitting), default=0))
    for shape in (shape for shape in fitting if shape.threads >= least_threads):
        if length <= min(shape.capacity, max(3 * problem.k, 2 * shape.threads)):
            return shape
        if guess := cheapest_guess(length, problem.k, shape.threads, shape.capacity, 2, length / 3):
            in_flight = 4 if vector_width(problem, merges) > 1 else 8
            return Sieve(shape.threads, shape.each, guess.every, guess.rank, cluster, in_flight, 1)
        if length <= shape.capacity:
            return shape
    return None


def _large_k(problem: Problem, device: Device) -> LargeK:
    n, k = problem.n, problem.k
    blocks = max(device.sms * RESIDENT_THREADS // 256 // problem.rows, 1)
    parts = max(min(blocks, ceil_div(n, 4096)), ceil_div(n, MOST_PART))
    # Both buffers and the row's state stay within 4% of the input plus 7 times the output.
    room = (problem.input_bytes // 25 + 7 * problem.output_bytes) // problem.rows // entry_bytes(problem) - k - 1100
    guess = cheapest_guess(n, k, 1024, min(room, n // 2), 4.2, clamp(n // 4096, 1 << 15, 1 << 19))
    if guess is None:
        return LargeK(parts, parts, k, 0, 0)
    capacity = min(room, int(guess.survivors + 6 * guess.spread))
    return LargeK(parts, parts, capacity, guess.every, guess.rank)
