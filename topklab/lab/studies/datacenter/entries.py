"""A run of the datacenter study as one row for each case and kernel, and what all its findings read from such rows."""

from collections.abc import Iterable

import pandas as pd

from topklab.lab.bench.results import entries_of
from topklab.lab.bench.runs import Run
from topklab.lab.display import listed
from topklab.lab.studies.datacenter import kernels
from topklab.lab.studies.datacenter.counting import COUNTERS, IMPROVED_COUNTER
from topklab.lab.studies.wording import short_name, shown

CASE = ["workload", "distribution"]


def entries_against_cub(run: Run) -> pd.DataFrame:
    """The columns of `entries_of`, the counts of atomics, and these:

    change       The time over CUB's time, minus one.
    speed        CUB's time over the time.
    spread       The width of the middle half of the samples, as a share of the time.
    is_subject   Whether this is the form of the cascade that is closest to the proposal, of those in the run.
    is_counted   Whether this is the form whose atomics `COUNTERS` count.
    """
    if missing := [name for name in COUNTERS if name not in run.samples]:
        raise ValueError(f"this is no run of the datacenter study: it lacks {listed(missing)}")
    counts = run.samples.groupby(CASE).first().reindex(columns=[*COUNTERS, IMPROVED_COUNTER])
    entries = entries_of(run).join(counts, on=CASE)
    cub = entries[entries.contestant == kernels.CUB].set_index(CASE).microseconds
    entries = entries.join(cub.rename("cub"), on=CASE)

    gpu = short_name(run.manifest["gpu"]["name"])
    subject, counted = kernels.AS_PUBLISHED, kernels.CORRECTED
    true_names = entries.implementation.map(kernels.RELEASED_NAMES)
    if true_names.notna().any():
        gpu += ", improved form"  # Every chart and table names the GPU, so all of them then say what ran.
        subject = counted = kernels.SHARED_ATOMICS
        entries["contestant"] = true_names.fillna(entries.contestant)
    return entries.assign(
        gpu=gpu,
        change=entries.microseconds / entries.cub - 1,
        speed=entries.cub / entries.microseconds,
        spread=(entries.high - entries.low) / entries.microseconds,
        is_subject=entries.contestant == subject,
        is_counted=entries.contestant == counted,
    )


def cells_by_k(rows: pd.DataFrame, column: str, ks: Iterable[int], form: str) -> list[str]:
    """A table's cell for each k, from one kernel's rows. It is empty where that k did not run."""
    return [shown(rows[column][rows.k == k].mean(), form) for k in ks]


def gain_range(rows: pd.DataFrame) -> str:
    """Where one kernel beats CUB on one array, in words that can follow "it beats CUB"."""
    losses = rows.k[rows.change >= 0]
    if losses.empty:
        return f"up to k={rows.k.max()} (the largest that ran)"
    gains = rows.k[rows.k < losses.min()]
    return f"up to k={gains.max()}" if len(gains) else f"not even at k={losses.min()}"


def gain_ranges(rows: pd.DataFrame) -> str:
    """`gain_range` for each GPU and dtype."""
    by_gpu = [
        f"{listed(f'{gain_range(own)} in {dtype}' for dtype, own in on_gpu.groupby('dtype'))} on the {gpu}"
        for gpu, on_gpu in rows.groupby("gpu")
    ]
    return ", and ".join(by_gpu)
