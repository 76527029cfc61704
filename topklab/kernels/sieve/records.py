"""The sieve's trace records. Each part of a row has a Bound and its Survivors; then the row has its Ranking."""

from dataclasses import dataclass

from topklab.core.trace import Step


@dataclass(frozen=True)
class Bound(Step):
    """What an element must reach to survive: a greater key, or this key at or before this index."""

    part: int
    key: int | None  # as core.keys.ordered_keys; None if every element survives
    index: int | None  # None if every tie survives


@dataclass(frozen=True)
class Survivors(Step):
    part: int
    count: int | None  # elements that reach the bound; None if they overflowed the buffer, which stops the count
    reread: bool  # whether the bound failed in a way that costs another read


@dataclass(frozen=True)
class Ranking(Step):
    indices: tuple[int, ...]  # of the winners: best first, or ascending if no order was asked for
