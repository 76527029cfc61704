"""The tuned numbers of large_k_plan.py, in one class for each decision.

They change how fast a call runs, and never its result. Each comment gives the trade that a number settles. The number
itself was tuned on an H100, unless the comment derives it, by timing every candidate plan over a grid of 2^16 to 2^26
normal values, in rows of 700 and more, with k from 0.4% to 95% of n. `topklab record boundaries` times the plans
that they give against their rivals.
"""

from fractions import Fraction
from types import MappingProxyType

from topklab.kernels.sieve.policy import KIB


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


class BucketsOrSelect:
    """Whether LargeK samples and sorts by buckets, or runs its radix select on the row."""

    # A survivor costs the buckets as much as some tens of elements cost a pass of the select. So they take a problem if
    # at most this share of the row wins, by the bytes of an element. Wider keys take more passes, the more so to sort.
    MAX_SHARE_IF_SORTED = MappingProxyType({1: Fraction(1, 10), 2: Fraction(1, 5), 4: Fraction(1), 8: Fraction(1)})
    MAX_SHARE = MappingProxyType({1: Fraction(1, 15), 2: Fraction(1, 10), 4: Fraction(1, 6), 8: Fraction(1, 5)})
    # The radix sort is slow on short rows, so there the share for two-byte keys is higher.
    SHORT_ROW = 1 << 17
    MAX_SHARE_OF_SHORT_TWO_BYTE_ROW = Fraction(2, 5)
    # Above this k every bucket must be split again. Then the radix sort wins on four-byte keys if most of the row does.
    HUGE_K = 1 << 23
    MAX_SHARE_IF_HUGE = Fraction(2, 3)
    # Where a row's elements lie far apart, every pass costs a whole sector for each of them.
    MIN_SHARE_IF_FAR_APART = MappingProxyType(
        {1: Fraction(1, 4), 2: Fraction(1, 4), 4: Fraction(1, 2), 8: Fraction(1, 2)}
    )

    # On a small input the launches cost most, and buckets need the fewest. So this many winners are not counted, or
    # more where the radix sort would need several passes.
    FREE_WINNERS_PER_SM = 1000
    FREE_WINNERS_PER_SM_BEFORE_PASSES = 3000


class InPlaceOfLongRows:
    """When LargeK takes few rows from LongRows, whose merge or whose cluster ranks all winners with one block."""

    MIN_K_IN_PARTS = 129
    MIN_K_IN_CLUSTER = 2048
    MIN_SMS_PER_ROW = 16


class LargeSample:
    """The sample that gives the bound and the splitters."""

    # A denser sample makes buckets more even and leaves fewer losers among the survivors, but the GPU waits for it.
    SAMPLES_PER_THREAD = 4  # of the filter, in a row that is not long. They take one trip to memory.
    LARGE_SHARE = Fraction(1, 8)  # From this share of winners on, half as many samples give enough splitters.
    MIN_EVERY = 63
    MAX_EVERY = 501
    MAX_EVERY_AMONG_MANY = 125  # While one block samples, others read.
    # A launch of its own can afford a denser sample.
    PRESAMPLES = 1 << 16
    MIN_EVERY_IF_PRESAMPLED = 251
    PRESAMPLES_PER_GROUP = 32
    MAX_PRESAMPLED_GROUPS = 4096  # unless the winners need more
    MAX_SAMPLES = 1 << 18
    MAX_EVERY_FOR_SAMPLES = 1001  # With a sparser sample, the buckets would often not fit in a block.
    MAX_SAMPLED_WINNERS = Fraction(1, 4)  # of the most groups that a block can rank

    # Each block of the filter takes the sample itself if that is small, or if the copies are a small share of the row.
    MAX_SAMPLES_IN_FILTER = 8400
    MIN_ELEMENTS_PER_COPY = 12

    RUN = 4  # Long runs use their sectors, and short ones make even buckets on smooth data.
    PREFETCHED_BYTES = 32 * KIB  # by each block of a filter that takes the sample itself, if rows are few


class SecondGuess:
    """The sample that one block takes after a failed guess, while the row's other blocks wait."""

    ELEMENTS_PER_SAMPLE = 4096
    MIN_BUDGET = 1 << 14
    MAX_BUDGET = 1 << 18
    BUDGET_FACTORS = (1, 4, 16)  # A sample over the budget leaves fewer survivors, and still beats the radix select.
    SURVIVOR_COST = 4  # as in Buffer


class LargeBuckets:
    """The tiles and the buckets."""

    MIN_SMS_PER_ROW_FOR_LARGE_FILTER = 16  # With more rows, two blocks on an SM hide each other's pauses.
    MIN_ELEMENTS_PER_TILE = 4096
    # The winners of a tile fill at most this share of what a large block holds in registers.
    HELD_FILL = Fraction(3, 4)

    # A tile has room for twice its share of the survivors, and for a few loads in which every element survives.
    TILE_SLACK = 2
    TILE_EXTRA = 512

    # With few winners, smaller buckets than this save no time.
    MIN_SIZE = 250
    # With s samples for each, a bucket is seldom larger than the mean by more than a factor of 1 + this / sqrt(s).
    SIZE_DEVIATIONS = 5

    # A bucket that one block would take longer over than a recovery takes counts as a failed guess. The limit is the
    # sum of a fixed number, some times the mean size, and a share of the input.
    MIN_LIMIT = 1 << 14
    LIMIT_IN_MEAN_SIZES = 16
    INPUT_PER_ENTRY_OF_LARGE_BUCKET = 256


class LargeGrid:
    """How many blocks share a row in the radix select and the radix sort."""

    MIN_ELEMENTS_PER_BLOCK = 4096
    SORT_THREADS = 256
    SELECT_BLOCKS_PER_SM = 3  # as many as are resident

    # Where the rows do not divide evenly among the SMs, more and shorter parts even out the work.
    EVENING_BLOCKS_PER_SM = 12
    MIN_EVENING_PART = 1 << 15
    SORT_PARTS_PER_SELECT_PART = 2

    SPARE_CAPACITY = Fraction(5, 4)  # Room beyond k lets the select stop early.
