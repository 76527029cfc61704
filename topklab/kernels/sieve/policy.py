"""The tuned numbers of the sieve's planners, in one class for each decision. plan.py and large_k_plan.py apply them.

They change how fast a call runs, and never its result. Each comment gives the trade that a number settles. The number
itself was tuned on an H100, unless the comment derives it:

- for plan.py, over fp32 and bf16 rows of 2^7 to 2^28 normal values;
- for large_k_plan.py, by timing every candidate plan over a grid of 2^16 to 2^26 normal values, in rows of 700 and
  more, with k from 0.4% to 95% of n.
"""

from fractions import Fraction
from types import MappingProxyType

KIB = 1 << 10
MIB = 1 << 20

SMALL_K = 128  # Up to this k the survivors are few. The rules of Waves and of Buffer.L1_BYTES apply only then.


class Scratch:
    """What plans may allocate. It stays within the documented 5% of the input, 8 times the output and 2 MiB."""

    INPUT_DIVISOR = 25  # 4% of the input
    CANDIDATE_BYTES = MIB  # on top of that, for the candidates of LongRows and Columns
    OUTPUT_MULTIPLE = 7  # on top of that, for LargeK's two buffers
    RESERVED_ENTRIES = 1300  # for each row of LargeK, kept back for its state and its table of counts


class Short:
    """ShortRows."""

    MIN_SPAN = 8  # A team covers at least this many elements, and sorts at least this many slots.
    SLOTS_PER_WINNER = 2  # With 2k groups the bound leaves about 1.4k survivors, so one round of sorting takes them.
    ITEMS_PER_SLOT = 4  # A lane sorts at most a quarter as many entries as it can hold elements.
    MIN_ITEMS_PER_THREAD = 8  # A team does not grow so far that a lane holds fewer.
    BUSY_THREADS_PER_SM = 128  # With fewer threads than this, SMs stand idle and the largest team ends soonest.
    MIN_TEAM = 4  # Four lanes fill a sector with their loads.


class Column:
    """Columns."""

    MIN_NEIGHBOURS = 8  # rows that lie side by side; with fewer, a warp's loads are hardly coalesced
    WARPS_UP_TO_K = ((16, 8), (32, 16), (128, 32))  # (k, warps): a list has 8 slots for each warp, so at least 2k
    MAX_K_FOR_WIDE_ENTRIES = 32  # for 16-byte entries
    # A block sorts its 32 lists at least twice. That pays only on a row that is several lists long, and on an input
    # that is too large to read with strides. All three are in multiples of a list's length.
    MIN_ROW_LISTS = 4
    MIN_PART_LISTS = 8
    MIN_INPUT_LISTS = 1 << 16


class Held:
    """LongRows that are held in registers.

    Every thread takes part in two rankings, and every block adds k survivors. So the plan takes as few of both as will
    hold the row.
    """

    MIN_THREADS = 128
    THREADS_BEFORE_CLUSTER = 256  # A block grows to this size before the row is shared with other blocks.
    MAX_THREADS = 512  # With larger blocks, sampling and streaming cost less.
    MAX_THREADS_PER_SM = 256  # They also cost less once SMs would run several blocks.
    MAX_ROWS_FOR_LARGEST_CLUSTER = 4  # A GPC takes only one of the largest clusters at a time.
    # The bound is the k-th best of the threads' bests. With at least two threads for each winner, a block leaves up to
    # about 1.4k survivors, and more where neighbours are alike. The buffer has room for 4k from each block.
    THREADS_PER_WINNER = 4
    MIN_THREADS_PER_WINNER = 2
    CAPACITY_PER_WINNER = 4
    MIN_CAPACITY_PER_WINNER = 2
    CAPACITY_PER_THREAD = 2


class Parts:
    """Whether a long row is split into parts, at the price of a second launch that merges them."""

    # The share of the SMs that can use all the memory bandwidth. Strided rows keep more of them busy with sectors.
    SATURATING_SMS = 0.4
    SATURATING_SMS_IF_STRIDED = 0.8
    LAUNCH_COST_BYTES = 256 * KIB  # A second launch costs as much time as one SM takes to read this much.
    MIN_BYTES = 128 * KIB  # of a part that is made to give an idle SM work
    LONG_PART = 1 << 22  # A row gets a part for each this many elements, however many rows there are.
    THREADS = 1024


class Waves:
    """Whether long rows are split into parts to balance the SMs.

    If one block for each row fills most but not all of the GPU, some SMs get more blocks than others, and finish later.
    Shorter parts, enough to fill the GPU twice over (two waves), finish at about the same time.
    """

    MIN_FILL = 0.6
    MAX_FILL = 0.9
    MIN_ROW_BYTES = 3 * MIB
    THREADS = 512
    BLOCKS_PER_SM = 4  # two waves, each of two resident blocks
    MIN_PARTS = 5


class Block:
    """The size of the cluster, and of its blocks, for one row or for its candidates."""

    MIN_CLUSTER_BYTES_PER_BLOCK = 12 * KIB
    MAX_CLUSTER_FILL = 0.85  # of the SMs. A cluster lies within one GPC, so large ones leave some SMs unused.
    MAX_UNHALVED_CLUSTER = 2  # Above that fill, clusters of more blocks than this are halved.

    # With few rows, a row gets as many threads as fill the GPU, while each still has a few loads to do.
    MIN_BYTES_PER_THREAD = 64
    MIN_ELEMENTS_PER_THREAD = 32
    THREADS_PER_WINNER = 2  # A large k needs threads for the ranking, however short the row.
    # Every thread takes part in both rankings, so the largest block pays only on a long share of a row.
    MAX_THREADS = 512
    MAX_THREADS_FOR_LONG_SHARE = 1024
    LONG_SHARE_BYTES = 128 * KIB

    # With many rows, each warp should have at least four tiles to read, and each thread few survivors to rank.
    BYTES_PER_THREAD_AMONG_MANY = 256  # A tile is 64 bytes for each lane.
    THREADS_AMONG_MANY = 256  # A larger k raises this to k, up to MAX_THREADS.


class Buffer:
    """The sample and the buffer of survivors of a block."""

    # A row that fits in the buffer gets no bound if it is this short, since too few elements would be dropped.
    UNFILTERED_PER_WINNER = 3
    UNFILTERED_PER_THREAD = 2

    MIN_SAMPLE_EVERY = 3
    # Keeping and ranking a survivor costs as much as sampling this many elements. A cluster shares the read but not
    # the ranking, so its survivors cost more.
    SURVIVOR_COST = 4
    SURVIVOR_COST_IN_CLUSTER = 16

    # Shared memory is taken from the L1 cache, where every load in flight needs a line. A large block with a small k
    # first looks for a guess whose buffer leaves the cache this much of an SM's memory.
    LARGE_BLOCK = 512
    L1_BYTES = 64 * KIB
    RESERVED_BYTES_PER_BLOCK = KIB  # what CUDA itself keeps of shared memory

    # Room beyond what the guess needs helps where neighbours are alike, but is taken from that cache too.
    MIN_BYTES_PER_THREAD = 32
    MIN_BYTES_PER_THREAD_IN_LARGE_BLOCK = 40


class OneBlockSelect:
    """When LargeK's radix select by one block for each row is quickest."""

    MAX_LENGTH = 16384  # Up to here, one small block selects from a row as quickly as several.

    # It also beats ranking on chip, on many unsorted rows of which a large share wins.
    MIN_ROWS_PER_SM = 2
    MIN_SHARE = Fraction(1, 4)  # of the row that wins
    MIN_SHARE_FOR_BYTES = Fraction(1, 8)
    MIN_SHARE_IF_STRIDED = Fraction(1, 2)
    MIN_K = 1000
    # 8-bit and 64-bit dtypes change over at a lower k, on rows of at least a certain length.
    EARLY_ITEMSIZES = (1, 8)
    EARLY_MIN_K = 600
    EARLY_MIN_LENGTH = 2048


class LargeGuess:
    """Whether LargeK guesses a bound, or runs its radix select on the row."""

    # A guess is made if no more than one in so many elements would survive, by the bytes of an element. A survivor
    # costs the filter as much as some tens of elements cost a pass of the select, and wider keys take more passes.
    ELEMENTS_PER_SURVIVOR = MappingProxyType({1: 16, 2: 8, 4: 8, 8: 3})
    ELEMENTS_PER_SURVIVOR_IF_FAR_APART = 3  # Then every pass costs a whole sector for each element.
    # Survivors are not in the order of their indices, so a radix sort of them needs passes for the index too.
    ELEMENTS_PER_SURVIVOR_BEFORE_DIGITS = MappingProxyType({1: 16, 2: 16, 4: 16, 8: 6})

    SMALL_INPUT_PER_SM = 4096  # elements. Such an input is cheaper to read again than to sample, unless it is 64-bit.

    # One block takes the sample, while the rest of the GPU waits.
    ELEMENTS_PER_SAMPLE = 4096
    MIN_SAMPLE_BUDGET = 1 << 14
    MAX_SAMPLE_BUDGET = 1 << 18
    SURVIVOR_COST = 4  # as in Buffer
    MAX_SURVIVORS = 1 << 30

    # Room beyond a guess's needs helps where neighbours are alike, and room beyond k lets the select stop early.
    SPARE_CAPACITY = Fraction(5, 4)

    PREFETCHING_BLOCKS = 32  # for all rows together. Each fetches 128 KiB during the guess; the best of 0 to 192.


class LargeGrid:
    """How many blocks share a row of LargeK."""

    MIN_ELEMENTS_PER_BLOCK = 4096
    FILTER_THREADS = 256
    SELECT_BLOCKS_PER_SM = 3  # as many as are resident

    # Without a guess: where the rows do not divide evenly among the SMs, more and shorter parts even out the work.
    EVENING_BLOCKS_PER_SM = 12
    MIN_EVENING_PART = 1 << 15
    SORT_PARTS_PER_SELECT_PART = 2


class LargeSort:
    """Whether LargeK orders its entries by buckets or by digits, and the buckets' sizes."""

    FEW_ENTRIES_PER_SM = 4096  # Up to here launch overhead dominates, and buckets need the fewest launches.
    # Buckets cost about as much as three passes over digits. So they win for keys of more than two bytes, and for
    # two-byte keys only if at most this share of the row wins.
    TWO_BYTE_MAX_SHARE = Fraction(1, 5)

    # The mean size of a bucket, as a share of what a block can rank. Only one bucket in 60,000 is more than 3.2 times
    # the mean: see SAMPLES_PER_BUCKET in large_k_buckets.cu.
    BUCKET_FILL = Fraction(5, 16)
    THREADS = 512
    # Every block ranks the whole sample, which caps the entries at about 2^19. Beyond that the radix sort is quicker.
    # Wide entries need a larger block to get as far.
    THREADS_FOR_WIDE_ENTRIES = 1024

    # While SMs stand idle, larger blocks with smaller buckets end sooner.
    IDLE_BYTES_PER_SM = 8 * KIB  # of winners' entries
    IDLE_ABOVE_K = 16384
    IDLE_THREADS = 1024
    IDLE_BUCKET_FILL = Fraction(2, 16)

    CAPACITY_SHARE = Fraction(15, 32)  # of the affordable entries. Both buffers hold the whole capacity.

    # The last bucket takes all that is left, and is slow to rank if that is much. With buckets for 5/4 k entries and
    # seven more, the winners end more than six standard deviations before it.
    BUCKETED_PER_WINNER = Fraction(5, 4)
    EXTRA_BUCKETS = 7
