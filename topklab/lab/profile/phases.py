"""From the blocks' segments to each phase's share of the call's time.

Blocks run side by side, so their own times add up to far more than the call takes. Here each moment of the call is
shared out evenly among the blocks that run at that moment. The shares then add up to the time for which any block ran.
A straggler that runs alone is charged all of that time, as it should be, while a mean over blocks would hide it.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

OUTSIDE = "outside blocks"  # the phase that holds the rest of the call's time
_PHASE = ["launch", "kernel", "phase"]


def one_after_another(calls: Sequence[pd.DataFrame]) -> list[pd.DataFrame]:
    """Cut from each launch the time before the previous one ended. Each call's times then count from its own start.

    With programmatic dependent launch a block starts early, and then only waits. That wait costs the call nothing, and
    would otherwise take a share of the previous kernel's time. The first call has no known predecessor, and is dropped.
    """
    previous_end = -np.inf
    results = []
    for segments in calls:
        launches = []
        for _, launch in segments.groupby("launch"):
            is_kept = launch.end > previous_end
            launches.append(launch[is_kept].assign(start=launch.start[is_kept].clip(lower=previous_end)))
            previous_end = max(previous_end, launch.end.max())
        call = pd.concat(launches, ignore_index=True)
        results.append(call.assign(start=call.start - call.start.min(), end=call.end - call.start.min()))
    return results[1:]


def phases_of(calls: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """A line for each phase of each launch, in the order in which they begin. Figures are medians over the calls."""
    per_call = pd.concat([_phases_of_call(call) for call in calls], keys=range(len(calls)), names=["call"])
    medians = per_call.groupby(_PHASE).median()
    # A call in which no block entered a phase spent no time there.
    medians["microseconds"] = per_call.microseconds.unstack("call", fill_value=0.0).median(axis=1)
    return medians.reset_index().sort_values(["launch", "order"]).drop(columns="order")


def typical_call(calls: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """The call whose length is the median."""
    return sorted(calls, key=lambda call: call.end.max())[len(calls) // 2]


def _phases_of_call(segments: pd.DataFrame) -> pd.DataFrame:
    segments = segments.assign(
        shared=_shared_out(segments.start.to_numpy(), segments.end.to_numpy()),
        own=segments.end - segments.start,
        order=segments.groupby(["launch", "block"]).cumcount(),
    )
    by_block = segments.groupby([*_PHASE, "block"]).agg(
        shared=("shared", "sum"), own=("own", "sum"), order=("order", "min")
    )
    return by_block.groupby(_PHASE).agg(
        microseconds=("shared", "sum"),
        block_median=("own", "median"),
        block_max=("own", "max"),
        order=("order", "max"),
    )


def _shared_out(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """For each segment, the integral over its span of 1 / (the number of segments that are open)."""
    moments = np.unique(np.concatenate([starts, ends]))
    begun = np.searchsorted(np.sort(starts), moments, side="right")
    over = np.searchsorted(np.sort(ends), moments, side="right")
    open_segments = np.maximum(begun - over, 1)[:-1]
    integral = np.concatenate([[0.0], np.cumsum(np.diff(moments) / open_segments)])
    return integral[np.searchsorted(moments, ends)] - integral[np.searchsorted(moments, starts)]
