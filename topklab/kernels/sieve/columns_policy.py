"""The tuned numbers of columns_plan.py and transposed_plan.py. What policy.py says of its numbers holds here too."""


class Column:
    """Whether Columns takes a problem."""

    MIN_NEIGHBOURS = 8  # rows that lie side by side; with fewer, a warp's loads are hardly coalesced
    # A block takes some microseconds to rank its lists, however short the rows, and longer for a larger k. A small
    # input is sooner read with strides.
    MIN_ELEMENTS = 1 << 21
    MIN_ELEMENTS_PER_WINNER = (1 << 14, 1 << 13)  # The second is for many rows, which need few parts or none.
    MANY_ROWS = 512
    ENOUGH_ELEMENTS_IN_MANY_ROWS = 1 << 23  # With this many, Columns beats strides however large k is.
    MIN_FILL = 0.3  # blocks for each SM. There are fewer only if the scratch memory has no room for more parts.
    # ShortRows is the quicker on rows up to this length, until its teams grow too wide for their loads to coalesce.
    SHORT_ROW = 512
    MAX_K_OF_SHORT_ROWS = 96
    MAX_K_OF_MOST_OF_A_ROW = 512  # Above this k, where over half of a row wins, a block sorts quicker than a warp.


class Team:
    """The threads that read one row. Small teams rank least, and let several blocks overlap on an SM."""

    # (k, threads). A list holds a team's tile or 2k entries, so for a larger k more threads cost no more memory.
    LEAST_UP_TO_K = ((48, 8), (176, 16), (384, 32), (768, 64), (4095, 128))
    MOST_TO_FILL = 32  # With few rows a team grows to this size. Beyond it, parts and narrower blocks gain more.
    # In a block of fewer than 32 rows some warps have no list to rank, so only a large k gets more than a warp.
    IN_NARROW_BLOCK = 32
    IN_NARROW_BLOCK_FOR_LARGE_K = 64
    LARGE_K = 128


class Part:
    """The least length of a part. Each ranks its own lists, and leaves k candidates."""

    MIN_TILES = 2
    MIN_LENGTH_PER_WINNER = 8


class Transpose:
    """Whether a transposed copy pays. It moves the input three times, but its kernels are those of contiguous rows.

    A pair of numbers is for an unsorted and a sorted result.
    """

    MIN_NEIGHBOURS = 16  # rows that lie side by side; with fewer, most lanes of the copy are idle
    # Against reading with strides. Up to this k, ShortRows takes enough rows in a warp for its loads to coalesce.
    MAX_K_WITH_STRIDES = Column.MAX_K_OF_SHORT_ROWS
    # On a smaller input the two extra launches cost more than the strides, unless the winners are many.
    MIN_ELEMENTS = 1 << 19
    MAX_K_OF_SMALL_INPUT = 1024

    # Against Columns, which reads the input once but ranks each row with a single warp.
    MAX_ELEMENTS_PER_WINNER = (5, 6)
    WIDE_BLOCK = 32  # A block of this many rows is quicker than the copy for any unsorted result.
    # Blocks of so few rows rank few at a time. They beat the copy only if the rows are both many and long.
    NARROW_BLOCK = 8
    MANY_ROWS = 2048
    MAX_ELEMENTS_PER_WINNER_IF_NARROW = 12

    # A LargeK that makes room for the copy keeps at least this share of its capacity, or its guess would often fail.
    MIN_SHARE_OF_CAPACITY = 0.75
    # LongRows gives way to LargeK once k is more than about this share of the survivors that a block can rank.
    WINNERS_PER_SURVIVOR = 0.625
