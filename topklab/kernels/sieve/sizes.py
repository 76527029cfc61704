"""The sizes that the sieve's kernels fix, and those that follow from a plan.

Nothing here is tuning: a change needs the same change in the device code. The tuned numbers are in policy.py.
"""

from topklab.core.integers import ceil_div, clamp
from topklab.core.length_classes import length_class
from topklab.core.problem import Problem
from topklab.kernels.sieve.plan_types import BinnedRows, Columns, LongRows, Plan, Sieve

WARP_THREADS = 32
SECTOR_BYTES = 32  # the least that a load fetches from memory
RESIDENT_THREADS = 1024  # on one SM, at the 64 registers that the kernels are held to
BLOCK_SIZES = (32, 64, 128, 256, 512, 1024)

MAX_SHORT_INDEX_LENGTH = 1 << 31  # the longest row whose indices fit in 32 bits of an entry
MAX_PART_LENGTH = 1 << 30  # positions within a part are 32-bit
PART_ALIGNMENT = 128  # as in topklab/segment.cuh

TILE_ITEMS = 4  # of each thread, as in binned_items.cuh
MAX_ROUNDS = 64  # as in binned_rounds.cu

_WORD_BYTES = 4
_RANKED_BYTES_PER_THREAD = 64  # BlockRanker::ITEMS_PER_THREAD entries, in topklab/rank.cuh
# Shared memory besides the entries. These are upper bounds, which cover a block of any size.
_RANKER_BYTES_PER_THREAD = 17  # a BlockRanker
_SCRATCH_BYTES_PER_THREAD = 100  # its Scratch, or the filter's queues, which share that memory
_FIXED_BYTES = 256
_BINNED_FIXED_BYTES = 1024
_ROUNDS_STATIC_BYTES = 16 * MAX_ROUNDS  # the cuts of binned_rounds.cu
_WARP_RANKER_BYTES_PER_8_BUCKETS = 36  # their counters, and a slot of the stack: see topklab/warp_rank.cuh
_WARP_RANKER_FIXED_BYTES = 16
_HELD_ITEMS_STEP = 8  # a held row's items per thread are rounded up to a multiple of this


def entry_bytes(problem: Problem) -> int:
    """The size of an entry, which is a key with its index."""
    return 16 if problem.dtype.itemsize == 8 or problem.n > MAX_SHORT_INDEX_LENGTH else 8


def index_bits(problem: Problem) -> int:
    """The bits that an entry gives its index. They are enough for n itself, so no index is all ones."""
    return problem.n.bit_length()


def max_capacity(problem: Problem, threads: int) -> int:
    """The entries that a block can rank: BlockRanker::MAX_ENTRIES in topklab/rank.cuh."""
    return threads * _RANKED_BYTES_PER_THREAD // entry_bytes(problem)


def block_bytes(problem: Problem, threads: int, capacity: int) -> int:
    """The shared memory of a block that ranks up to `capacity` entries."""
    per_thread = _RANKER_BYTES_PER_THREAD + _SCRATCH_BYTES_PER_THREAD
    return threads * per_thread + _FIXED_BYTES + capacity * entry_bytes(problem)


def shared_bytes(problem: Problem, stage: Sieve | Columns) -> int:
    """The dynamic shared memory of a block."""
    if isinstance(stage, Columns):  # for each row a list, a bound and a count, and a ranker for each warp with a list
        lists = stage.rows * ((column_capacity(problem, stage) + 1) * entry_bytes(problem) + _WORD_BYTES)
        ranker = column_buckets(stage) * _WARP_RANKER_BYTES_PER_8_BUCKETS // 8 + _WARP_RANKER_FIXED_BYTES
        return lists + min(stage.warps, stage.rows) * ranker
    # Before it holds survivors, the buffer holds each thread's best sample.
    return block_bytes(problem, stage.threads, max(stage.capacity, stage.threads))


def column_items_per_thread(problem: Problem) -> int:
    """The elements that a thread of columns.cu loads at once."""
    return 8 if problem.dtype.itemsize == 8 else 16


def column_tile(problem: Problem, plan: Columns) -> int:
    """The positions of a row that a block of columns.cu reads at once: its TILE_POSITIONS."""
    return plan.team * column_items_per_thread(problem)


def column_capacity(problem: Problem, plan: Columns) -> int:
    """The length of a row's list. It takes a whole tile, and at the end k winners and the room to sort them."""
    return max(column_tile(problem, plan), 2 * problem.k) | 1


def column_buckets(plan: Columns) -> int:
    """The buckets of the WarpRanker that ranks a list. It can sort four entries for each."""
    return max(4 * WARP_THREADS, plan.slots // 4)


def part_length(n: int, parts: int) -> int:
    """The length of a full part, as part_of in topklab/segment.cuh works it out."""
    return n if parts == 1 else ceil_div(ceil_div(n, PART_ALIGNMENT), parts) * PART_ALIGNMENT


def max_items_per_thread(problem: Problem) -> int:
    """The elements that a thread can hold: they must fit in 32 registers, and have a bit each in a 32-bit mask."""
    return 16 if problem.dtype.itemsize == 8 else 32


def held_items_per_thread(problem: Problem, plan: Plan) -> int:
    """The elements that a thread holds if the plan runs as held_rows.cu, and else 0.

    It does so if the row is one part, its bound is the certain one that comes from the whole row, and it fits in the
    registers of the block or cluster.
    """
    if not isinstance(plan, LongRows):
        return 0
    sieve = plan.sieve
    if plan.parts != 1 or sieve.sample_every != 1 or sieve.sample_rank != problem.k:
        return 0
    per_block = part_length(problem.n, sieve.cluster)
    items = _HELD_ITEMS_STEP * ceil_div(per_block, _HELD_ITEMS_STEP * sieve.threads)
    return items if items <= max_items_per_thread(problem) else 0


def histogram_bins(plan: BinnedRows) -> int:
    """Histogram::BINS in binned_histogram.cuh."""
    return min(8 * plan.threads, 1024)


def max_in_cut(threads: int) -> int:
    """The most elements that a cut keeps without being refined: MAX_CANDIDATES in binned_select.cuh."""
    return clamp(threads, 64, 256)


def sorted_at_once(problem: Problem, plan: BinnedRows) -> int:
    """The most entries that a block sorts together. A round takes the whole cut at the end of its share."""
    return problem.k if plan.rounds == 1 else ceil_div(problem.k, plan.rounds) + max_in_cut(plan.threads)


def binned_bytes(problem: Problem, plan: BinnedRows) -> int:
    """The dynamic shared memory of a BinnedRows block: a BinnedMemory, or in its place the buffer of a streamed row."""
    entry = entry_bytes(problem)
    select = _WORD_BYTES * histogram_bins(plan) + max_in_cut(plan.threads) * entry
    if problem.sorted:
        listed = max_capacity(problem, plan.threads) * entry
        shared_with_scratch = max(select + listed, plan.threads * _SCRATCH_BYTES_PER_THREAD)
        held = plan.threads * _RANKER_BYTES_PER_THREAD + shared_with_scratch + sorted_at_once(problem, plan) * entry
    else:
        held = select + min(problem.k, plan.threads * plan.each) * entry
    return max(held + _BINNED_FIXED_BYTES, shared_bytes(problem, plan.stream) if plan.stream else 0)


def binned_fits(problem: Problem, plan: BinnedRows, shared_per_block: int) -> bool:
    """Whether a block's dynamic and static shared memory fit together."""
    static_bytes = _ROUNDS_STATIC_BYTES if plan.rounds > 1 else 0
    return binned_bytes(problem, plan) + static_bytes <= shared_per_block


def binned_index_bits(problem: Problem, plan: BinnedRows) -> int:
    """As `index_bits`, with room for the positions of the last tile that lie past the row's end.

    They are the same for a whole class of lengths, so that its rows can share a program.
    """
    return (length_class(problem.n)[1] + TILE_ITEMS * plan.threads).bit_length()


def resident_threads(problem: Problem, plan: BinnedRows, listed: bool = False) -> int:
    """On one SM. A thread that holds few elements, and has nothing else to do, can do with 40 registers."""
    is_light = plan.each <= 16 and problem.dtype.itemsize <= 4 and plan.cluster == 1 and not (plan.stream or listed)
    return 1536 if is_light and plan.rounds == 1 else RESIDENT_THREADS
