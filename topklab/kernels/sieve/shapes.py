"""The sieve's plans as data, and the sizes that follow from them."""

from dataclasses import dataclass

from topklab.core.integers import ceil_div
from topklab.core.problem import Problem

WARP = 32
SECTOR_BYTES = 32  # the least that a load fetches
MOST_PART = 1 << 30  # positions within a part are 32-bit
WIDE_ROW = 16384  # up to here, one small block selects from a row as quickly as several
MOST_DEALT = 1 << 22  # positions in a sample of survivors have 10 bits of fraction
GUESS_THREADS = 512  # of the block that samples a row for LargeK
SAMPLES_PER_BUCKET = 8  # as in large_k_buckets.cu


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
    capacity: int  # survivors that its buffer holds
    sample_every: int  # one run of 16 elements in this many is sampled; 0 for no sample
    sample_rank: int  # the bound is the sample_rank-th best of the threads' best samples
    cluster: int = 1  # blocks that share the stretch


@dataclass(frozen=True)
class LongRows:
    """A block or cluster streams a row. With several parts, each leaves k candidates for `merge`.

    A row that is its own sample is held in registers if it fits: see `held_each`.
    """

    sieve: Sieve
    parts: int = 1
    merge: Sieve | None = None


@dataclass(frozen=True)
class Columns:
    """A block takes 32 rows that are neighbours in memory."""

    warps: int
    parts: int = 1
    merge: Sieve | None = None

    @property
    def slots(self) -> int:
        return 8 * self.warps


@dataclass(frozen=True)
class Buckets:
    """A sample sort of a row's survivors."""

    threads: int
    tiles: int  # blocks that deal them
    size: int  # of a bucket, on average
    most: int  # buckets; the last takes all that is left


@dataclass(frozen=True)
class LargeK:
    """Survivors and winners live in global memory, and every step is a launch."""

    parts: int  # blocks that filter one row, and at most that sort it by digits
    select_parts: int  # blocks that select among its survivors
    capacity: int  # survivors per row
    sample_every: int  # 0: no sample, a plain radix select
    sample_rank: int
    buckets: Buckets | None = None  # None: an exact select and, if an order is asked for, a radix sort


Plan = ShortRows | LongRows | Columns | LargeK


def entry_bytes(problem: Problem) -> int:
    """A key with its index."""
    return 16 if problem.dtype.itemsize == 8 or problem.n > 1 << 31 else 8


def index_bits(problem: Problem) -> int:
    return problem.n.bit_length()


def most_capacity(problem: Problem, threads: int) -> int:
    """What a block can rank: BlockRanker::MAX_ENTRIES in topklab/rank.cuh."""
    return threads * 64 // entry_bytes(problem)


def block_bytes(problem: Problem, threads: int, capacity: int) -> int:
    """Shared memory for a Ranking (17 bytes per thread), its scratch or the queues (100), and the entries."""
    return threads * 117 + 256 + capacity * entry_bytes(problem)


def shared_bytes(problem: Problem, stage: Sieve | Columns | Buckets) -> int:
    if isinstance(stage, Buckets):  # a full buffer, and a splitter and a start per thread
        entries = most_capacity(problem, stage.threads) + stage.threads
        return block_bytes(problem, stage.threads, entries) + 4 * stage.threads
    if isinstance(stage, Columns):
        return WARP * (stage.slots + 1) * entry_bytes(problem) + WARP * 4
    return block_bytes(problem, stage.threads, max(stage.capacity, stage.threads))


def part_length(n: int, parts: int) -> int:
    """As part_of in topklab/segment.cuh."""
    return n if parts == 1 else ceil_div(ceil_div(n, 128), parts) * 128


def most_each(problem: Problem) -> int:
    """Elements that a thread can hold in registers."""
    return 16 if problem.dtype.itemsize == 8 else 32


def held_each(problem: Problem, plan: Plan) -> int:
    """Elements per thread if the plan runs as held_rows.cu, and else 0.

    That takes one part, a sample of every element, the certain bound of rank k, and a row that fits the registers.
    """
    if not isinstance(plan, LongRows) or (plan.parts, plan.sieve.sample_every, plan.sieve.sample_rank) != (
        1,
        1,
        problem.k,
    ):
        return 0
    each = 8 * ceil_div(part_length(problem.n, plan.sieve.cluster), 8 * plan.sieve.threads)
    return each if each <= most_each(problem) else 0
