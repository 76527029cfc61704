"""The tuned numbers of binned_plan.py, rounds_plan.py and ragged_plan.py, in one class for each decision.

They change how fast a call runs, and never its result. They come from timing the rival plans on an H100, over normal
values, and `topklab record boundaries` does that again for FewRows, ManyRows and Rounds. Ties and outliers cost a
histogram more than they cost a bound, so where the two are level on normal values, the bound is chosen.

A pair of numbers is for an unsorted and a sorted result, unless its comment says otherwise.
"""

from types import MappingProxyType

from topklab.kernels.sieve.policy import KIB, MIB


class FewRows:
    """Rows that are so few that every block has an SM to itself. Latency sets the time."""

    LEAST_K_OVER_SHORT_ROWS = (48, 88)  # The histogram takes the same time for any k, while a sorting network grows.

    # Below these k, a bound from the threads' best elements is nearly as quick.
    LEAST_K = (64, 129)
    # The histogram is quicker for a smaller k too where the bound's two rankings take most of the time. That is so for
    # rows of up to this length, for rows that are too many for clusters, and for 64-bit keys.
    SHORT_LENGTH = 8192
    LEAST_K_IF_BOUND_IS_SLOW = 9
    # For clusters whose blocks hold all that they may, if they must also sort, or break the many ties of 8-bit keys.
    LEAST_K_IF_FULL = 384
    # For the largest clusters. One of their blocks sorts all winners, while LargeK shares that among the idle SMs.
    MAX_SORTED_K = 4096

    # Counting costs more for each element than filtering, so a block that would hold more than this streams instead.
    MAX_PER_BLOCK = 16384
    MIN_PER_BLOCK = 2048  # Fewer do not pay for a cluster's barriers.
    # Up to this length one block takes the row alone. The second is for many unsorted winners, which blocks can share.
    MAX_ALONE = (8192, 4096)
    MANY_WINNERS = 1024
    MAX_ROWS_FOR_LARGEST_CLUSTER = 4  # A GPC takes only one of the largest clusters at a time.
    MAX_CLUSTER_FILL = 0.85  # of the SMs. A cluster lies within one GPC, so large ones leave some SMs unused.

    MIN_THREADS = 256
    MAX_FOR_MIN_THREADS = 4096  # A block with more elements gets twice the threads.
    # It also grows until a thread has no more winners than this, by whether they are sorted and in a cluster.
    WINNERS_PER_THREAD = MappingProxyType({(False, False): 4, (True, False): 2, (True, True): 4})

    MAX_PREFETCHED_BYTES = 128 * KIB


class ManyRows:
    """Rows that fill the GPU. Instructions and shared memory set the time."""

    # The filter costs less for each element, but far more for each winner, and a large block hides latency less well.
    # So the least k at which the histogram wins grows with the square of n. These are for n = 1024, by the bytes of an
    # element. The filter tests two 16-bit keys at once, and has room for only half as many 64-bit survivors.
    LEAST_K_AT_1024 = MappingProxyType({1: (2, 4), 2: (5, 6), 4: (2, 4), 8: (1, 2)})
    # From this k on, the filter's survivors need a block of twice as many threads. The histogram is then quicker on a
    # row that one block can hold, if its elements have 4 bytes or more.
    LEAST_K_IN_ONE_BLOCK = 910
    MAX_LENGTH = 32768  # No k that a block can rank reaches that on longer rows.
    MAX_BLOCKS_OVER_LARGE_K = 4  # Where LargeK is the only other choice, it is quicker on rows that need more blocks.

    # Against ShortRows, whose sorting network grows with k, and gives the order at no extra cost.
    MAX_ALWAYS_SHORT = 256  # A row of up to this length leaves too much of a block idle. That holds for few rows too.
    LEAST_K_OVER_SHORT_ROWS = (80, 88)
    MAX_ELEMENTS_PER_WINNER = (9, 6)

    MIN_ITEMS = 8
    MAX_THREADS = 512  # A longer row gets a cluster, so that an SM still has two blocks to switch between.
    # With more winners than this for each thread, the sort's buckets grow full, so a small block is doubled.
    WINNERS_PER_THREAD = 5
    MAX_THREADS_FOR_SORT = 256


class Rounds:
    """Sorting the winners in several rounds. Most of these numbers were tuned on an H200, which has the H100's SMs."""

    # With idle SMs, each copy of the row sorts only a share. But it counts the whole row, while a cluster shares that.
    # So a longer row gets copies only where one block could not sort its winners anyway.
    MAX_LENGTH_IN_COPIES = 16384
    LEAST_K_IN_COPIES = 2048
    MAX_COPIES = 16
    MIN_SHARE = 256  # winners of a copy
    MAX_SHARE_OF_SMALL_BLOCK = 2048  # A copy with more winners than this gets a large block.

    # An SM takes two small blocks, which hide each other's latency. Large blocks need half the rounds.
    SMALL_BLOCK = 512
    LARGE_BLOCK = 1024
    MAX_ROUNDS_OF_SMALL_BLOCK = 4
    MAX_ROUNDS_OVER_ONE_SORT = 2  # of a small block, where a large one could sort all winners at once
    FEW_ITEMS = 16  # A kernel that is compiled for this many items per thread is about 10% quicker, if the row fits.
    # Longer rows are left to the other plans. The limit goes by the bytes of an element, because LargeK's radix sort
    # has few passes on narrow keys, and ties cost it nothing.
    MAX_LENGTH_OVER_LARGE_K = MappingProxyType({1: 0, 2: 16384, 4: 32768, 8: 16384})


class Ragged:
    """Rows whose lengths only the device knows."""

    MAX_ALWAYS_HELD = 8192  # In a buffer of up to this width, no row is streamed.
    # What a block that may have to stream can hold. More items cost a short row a little time, even unused.
    MIN_HELD_BY_BLOCK = 8192
    MIN_ITEMS = 16
    MAX_ALONE = 8192  # Up to here, one block is done before a cluster would have agreed on the cut.
    # From this k on, unsorted rows are held even if an SM must take two blocks, provided that their clusters are large.
    MANY_WINNERS = 1024
    MIN_CLUSTER_FOR_MANY_WINNERS = 4
    # The elements that each block fetches ahead from its window's head. A short window may have no use for them.
    PREFETCHED = 5120
    PREFETCHED_WITH_OWN_SM = 8192

    # So few and so wide rows are split into parts, which can use the whole GPU.
    MAX_ROWS_IN_PARTS = 16
    MIN_BYTES_IN_PARTS = 4 * MIB


class Segments:
    """Ragged rows that overlap in memory."""

    # The short tier takes rows of up to this many times the mean length, which leaves few for the others.
    USUAL_PER_MEAN = 2
    MIN_USUAL_LENGTH = 256
    THREADS = 512  # of the usual tier
    MIN_SPLIT_BYTES = 64 * KIB  # The call is short, so a row of this size already holds it up.


class Split:
    """The tier for a few long rows among short ones."""

    MIN_ROW_BYTES_PER_BLOCK = 2 * MIB  # In a narrower buffer, no row holds up the batch enough to pay for 3 launches.
    MIN_BYTES_PER_BLOCK = 256 * KIB  # of a row that is split. One block is done with a shorter one as soon.
    MAX_ROWS = 64  # With more long rows than this, one block for each keeps memory busy enough.
    MIN_ROWS = 4
    BLOCKS_PER_ROW = 5  # as in SplitRows.blocks
    THREADS = 512
    MIN_PLANNED_PART = 16384
