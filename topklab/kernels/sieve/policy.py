"""The tuned numbers of plan.py, in one class for each decision. Other families have files of their own.

They change how fast a call runs, and never its result. Each comment gives the trade that a number settles. The number
itself was tuned on an H100, unless the comment derives it, over fp32 and bf16 rows of 2^7 to 2^28 normal values.
`topklab record boundaries` times the plans that they give against their rivals.
"""

KIB = 1 << 10
MIB = 1 << 20

SMALL_K = 128  # Up to this k the survivors are few. The rules of Waves and of Buffer.L1_BYTES apply only then.


class Scratch:
    """What plans may allocate. It stays within the documented 5% of the input, 8 times the output and 2 MiB."""

    INPUT_DIVISOR = 25  # 4% of the input
    CANDIDATE_BYTES = MIB  # on top of that, for the candidates of LongRows and Columns
    OUTPUT_MULTIPLE = 7  # on top of that, for LargeK's two buffers
    # A Transposed plan may take this multiple in place of OUTPUT_MULTIPLE if its outputs are strided. Contiguous
    # outputs may be those of a reordered view, which calls/pieces.py stages in scratch memory as well.
    OUTPUT_MULTIPLE_IF_STRIDED = 8
    RESERVED_ENTRIES = 1300  # for each row of LargeK, kept back for its state and its table of counts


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

    # With many rows, each warp should have at least four tiles to read. Small blocks are quicker, because an SM reads
    # for some of them while others rank.
    BYTES_PER_THREAD_AMONG_MANY = 256  # A tile is 64 bytes for each lane.
    THREADS_AMONG_MANY = 256
    # On a row of more bytes than this, the threads grow with k, up to MAX_THREADS. This border was tuned on an H200.
    MAX_BYTES_FOR_SMALL_BLOCK = 256 * KIB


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
