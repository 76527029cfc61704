"""The sieve's plans, as plain data. plan.py chooses one, and docs/sieve.md explains each."""

from dataclasses import dataclass

COLUMN_SLOTS_PER_THREAD = 32


@dataclass(frozen=True)
class ShortRows:
    """A team of lanes holds a whole row in its registers."""

    team: int  # lanes for each row
    each: int  # elements that a lane holds
    slots_each: int  # entries that a lane holds while the team sorts the survivors


@dataclass(frozen=True)
class Sieve:
    """How a block or a cluster selects from one part of a row, or from a row's candidates."""

    threads: int
    capacity: int  # survivors that its buffer holds
    sample_every: int  # one run of 16 elements in this many is sampled; 0 for no sample, and so no bound
    sample_rank: int  # the bound is the sample_rank-th best of the threads' best samples
    cluster: int = 1  # blocks that share the work


@dataclass(frozen=True)
class LongRows:
    """A block or a cluster takes a row. If the row has several parts, each leaves k candidates for `merge`.

    A plan with `sample_every=1` and `sample_rank=k` takes its bound from the whole row. If the row also fits in
    registers, it is held there and read only once: see `held_items_per_thread` in sizes.py.
    """

    sieve: Sieve
    parts: int = 1
    merge: Sieve | None = None


@dataclass(frozen=True)
class Columns:
    """A block takes rows that are neighbours in memory. Parts and their merge are as in `LongRows`."""

    warps: int
    parts: int = 1
    merge: Sieve | None = None
    rows: int = 32  # of a block

    @property
    def threads(self) -> int:
        return 32 * self.warps

    @property
    def team(self) -> int:
        """The threads that read one row."""
        return self.threads // self.rows

    @property
    def slots(self) -> int:
        """A number that k must stay below, for a warp to sort a row's winners."""
        return COLUMN_SLOTS_PER_THREAD * self.team


@dataclass(frozen=True)
class Buckets:
    """A sample sort of a row's survivors, whose splitters come from the sample that gives the bound."""

    threads: int  # of a block that ranks a bucket
    tiles: int  # blocks that filter one row; each groups its survivors by bucket, in its share of the capacity
    size: int  # of a bucket, on average
    most: int  # the number of buckets; the last one takes all that is left
    groups: int | None = None  # that the samples are dealt to, each of which keeps its best; None for 512
    run: int | None = None  # neighbours that are sampled together; None for 8
    filter_threads: int | None = None  # None for as many as `threads`
    presampled: bool | None = None  # whether a launch of its own takes the sample, and not each block of the filter
    prefetched_bytes: int | None = None  # by each block of the filter, while it waits for the kernel before


@dataclass(frozen=True)
class LargeK:
    """The survivors and the winners live in global memory, and pass from launch to launch.

    Without buckets the plan takes no sample: a radix select reads the row, and a radix sort orders the winners if an
    order is asked for.
    """

    parts: int  # the most blocks that run the radix sort for one row
    select_parts: int  # blocks that run the radix select for one row; with buckets, only after a failed guess
    capacity: int  # survivors that one row's buffer holds
    sample_every: int  # one run of neighbours in this many is sampled; with 0 the radix select always runs
    sample_rank: int  # the bound is the sample_rank-th best of the groups' bests
    buckets: Buckets | None = None


@dataclass(frozen=True)
class BinnedRows:
    """A block or a cluster holds a row in its registers, and finds the winners by a histogram."""

    threads: int
    each: int  # elements that a thread holds
    cluster: int = 1
    max_alone: int = 0  # Up to this length, one block of the cluster takes a ragged row alone.
    prefetched_bytes: int = 0  # by each block, from the head of the row, while the kernel waits for the one before
    stream: Sieve | None = None  # for a ragged row that is too long to hold
    rounds: int = 1  # The winners are sorted in this many rounds, each for a range of ranks. The rows must be full.
    copies: int = 1  # So many blocks each hold the whole row, and divide the rounds among them.

    @property
    def max_held(self) -> int:
        return self.threads * self.each * self.cluster


@dataclass(frozen=True)
class SplitRows:
    """The few longest of a call's ragged rows are split into parts. The device decides which, and into how many."""

    above: int  # A row is split if it is longer than this, and has more than 1 / max_rows of all elements.
    max_rows: int
    sieve: Sieve  # for each part
    merge: Sieve

    @property
    def blocks(self) -> int:
        """For all parts together: see parts_of in tiers_schedule.cu."""
        return 5 * self.max_rows


@dataclass(frozen=True)
class Tiers:
    """For ragged rows of very different lengths. `usual` takes the rows that are neither short nor split."""

    usual: BinnedRows
    split: SplitRows | None = None
    short: ShortRows | BinnedRows | None = None
    max_short: int = 0  # the longest row that `short` takes
    listed_blocks: int = 0  # With `short`, so many blocks of `usual` take the longer rows in turn.


PlanOnCopy = ShortRows | LongRows | BinnedRows | LargeK  # the families for contiguous rows of full length


@dataclass(frozen=True)
class Transposed:
    """Strided rows of full length are copied to scratch memory, where they are contiguous."""

    on_copy: PlanOnCopy  # It selects from the copy.


Plan = ShortRows | LongRows | Columns | LargeK | BinnedRows | Tiers | Transposed
