"""From the records that timer.cuh writes to a table of when each block was in each phase.

A record is timed in the cycles of its own SM, which are exact but start anywhere. The nanoseconds that all SMs share
are coarse: they advance every 32 ns on an H100, and every microsecond on older GPUs. So durations come from cycles, and
the nanoseconds serve only to find the frequency, and to place each SM's cycles on the common axis.
"""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from topklab.core.errors import UnsupportedError
from topklab.core.integers import ceil_div
from topklab.kernels.cute.device import timer_layout as layout
from topklab.kernels.cute.device.sizes import WARP
from topklab.runtime.cubin import Source
from topklab.runtime.program import Kernel

FIRST_PHASE = "start"  # what a block does before its first mark

_MARK = re.compile(r"""(?:TOPKLAB_PHASE|\bphase)\s*\(\s*(["'])(.*?)\1""")
_MAX_BLOCK_CYCLES = 1 << 31  # about a second. Marks hold 32 bits, so in a much longer block they would wrap around.


class Stamps(NamedTuple):
    """The records of one launch, one for each group of 2^group_bits blocks."""

    kernel: Kernel
    group_bits: int
    records: torch.Tensor

    def blocks(self) -> np.ndarray:
        """The timed blocks, as `block_is_timed` picks them. The grid may end before that of its last group."""
        groups = np.arange(len(self.records))
        blocks = (groups << self.group_bits) + (groups & ((1 << self.group_bits) - 1))
        return blocks[blocks < self.kernel.grid]

    def words(self) -> np.ndarray:
        return self.records[: len(self.blocks())].cpu().numpy().view(np.uint32)

    def max_marks(self) -> int:
        return int(self.words()[:, layout.MARK_COUNT].max())


def segments_of(calls: Sequence[Sequence[Stamps]]) -> list[pd.DataFrame]:
    """For each call, a line for each stay of a block in a phase. Times are microseconds on one axis for all calls."""
    launches = [[_Launch(stamps) for stamps in call] for call in calls]
    spans = np.array([launch.busy_span() for call in launches for launch in call])
    cycles, nanoseconds = spans.sum(0)
    if nanoseconds == 0:
        raise UnsupportedError("the kernels ended within one step of this GPU's shared clock; profile a larger input")
    origin = min(launch.nanoseconds.min() for call in launches for launch in call)
    return [
        pd.concat(
            [launch.segments(cycles / nanoseconds, origin).assign(launch=number) for number, launch in enumerate(call)],
            ignore_index=True,
        )
        for call in launches
    ]


class _Launch:
    def __init__(self, stamps: Stamps) -> None:
        self.kernel = stamps.kernel
        self.blocks = stamps.blocks()
        self.words = stamps.words()
        self.sms = self.words[:, layout.SM].astype(np.int64)
        # Each of these has two columns: at the block's start, and at the end of its thread 0.
        clocks = self.words[:, : layout.SM].copy().view(np.int64)
        self.nanoseconds, self.cycles = clocks[:, 0::2], clocks[:, 1::2]
        if np.diff(self.cycles).max() >= _MAX_BLOCK_CYCLES:
            raise UnsupportedError(f"a block of {self.kernel.source.label} ran for over 2^31 cycles, too long to time")

    def busy_span(self) -> tuple[int, int]:
        """The time from an SM's first stamp to its last, added up over the SMs, in cycles and in nanoseconds."""
        clocks = pd.DataFrame({"cycles": self.cycles.ravel(), "nanoseconds": self.nanoseconds.ravel()})
        by_sm = clocks.groupby(self.sms.repeat(2))
        return tuple((by_sm.max() - by_sm.min()).sum())

    def segments(self, cycles_per_nanosecond: float, origin: int) -> pd.DataFrame:
        counts = self.words[:, layout.MARK_COUNT]
        marks = self.words[:, layout.RECORD_WORDS :].reshape(len(counts), -1, layout.MARK_WORDS)
        if counts.max() > marks.shape[1]:
            raise UnsupportedError(
                f"a block of {self.kernel.source.label} passed {counts.max()} marks, over twice as many as in the run "
                "before; move the marks out of loops whose length depends on a race"
            )
        # Cycles count from the block's start. Subtracting unsigned low words is right even where they wrap around.
        started = self.words[:, layout.START_CYCLES, None]
        warp_ends = self.words[:, layout.WARP_ENDS :][:, : ceil_div(self.kernel.threads, WARP)]
        # A warp may end before thread 0 has started, so these differences have a sign.
        ended = (warp_ends - started).view(np.int32).max(1, keepdims=True)
        is_marked = np.arange(marks.shape[1]) < counts[:, None]
        boundaries = np.hstack([np.zeros_like(ended), np.where(is_marked, marks[..., 1] - started, ended), ended])
        times = (self._starts(cycles_per_nanosecond, origin)[:, None] + boundaries / cycles_per_nanosecond) / 1e3

        # A block has one segment before its first mark, and one after each mark.
        is_segment = np.hstack([np.ones((len(counts), 1), bool), is_marked])
        codes = np.hstack([np.full((len(counts), 1), -1), marks[..., 0].astype(np.int64)])[is_segment]
        names = {code: self._name_of(code, has_marks=bool(counts.any())) for code in np.unique(codes).tolist()}
        return pd.DataFrame(
            {
                "kernel": self.kernel.source.label,
                "block": self.blocks.repeat(counts + 1),
                "sm": self.sms.repeat(counts + 1),
                "phase": pd.Series(codes).map(names),
                "start": times[:, :-1][is_segment],
                "end": times[:, 1:][is_segment],
            }
        )

    def _starts(self, cycles_per_nanosecond: float, origin: int) -> np.ndarray:
        """When each block started, in nanoseconds after `origin`.

        A reading of the shared clock is never late, and is early by up to one step. So each pair of readings gives a
        lower bound on when the SM's count began, and the greatest of those bounds is the best estimate.
        """
        first_cycles = pd.Series(self.cycles[:, 0]).groupby(self.sms).transform("min").to_numpy()
        elapsed = (self.cycles - first_cycles[:, None]) / cycles_per_nanosecond
        bounds = (self.nanoseconds - origin - elapsed).max(1)
        return pd.Series(bounds).groupby(self.sms).transform("max").to_numpy() + elapsed[:, 0]

    def _name_of(self, code: int, has_marks: bool) -> str:
        """A kernel without marks is a single phase, under its own name."""
        if code < 0:
            return FIRST_PHASE if has_marks else self.kernel.source.label
        name = _phase_names(self.kernel.source).get(code & ~layout.NUMBER_MASK)
        if name is None:
            raise UnsupportedError(
                f"a mark in {self.kernel.source.label} has a name that its source does not spell out; "
                'write the name in the mark itself, in quotes and without escapes, as in TOPKLAB_PHASE("filter")'
            )
        number = (code & layout.NUMBER_MASK) - 1
        return name if number < 0 else f"{name} {number}"


@functools.cache
def _phase_names(source: Source) -> dict[int, str]:
    """The names that the source's marks have, by their hashes."""
    names: dict[int, str] = {}
    for text in source.read().values():
        for _, name in _MARK.findall(text):
            known = names.setdefault(layout.hash_of_phase(name), name)
            if known != name:
                raise UnsupportedError(f"the phases {known!r} and {name!r} have the same hash; rename one of them")
    return names
