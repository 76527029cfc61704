"""A run's samples, reduced to one row per contestant and case, and to one row per case."""

import numpy as np
import pandas as pd

from topklab.lab.bench.runs import CASE, ENTRY, Run
from topklab.lab.bench.workloads import set_of

KEY = ["regime", "workload", "distribution", "order"]
_ROLES = ("engine", "variant", "own", "peer", "inexact", "values_only", "floor")

NOISE_SHARE, NOISE_MICROSECONDS = 0.03, 0.5
# Release 0.1.0 stored a peer that was absent as `unsupported`. Only these words of the reason tell it from a refusal.
_WAS_ABSENT = "is not in the cache|is not installed|needs the CuTe DSL"


def noise_of(microseconds: pd.Series, share: float = NOISE_SHARE) -> pd.Series:
    """How far another median must be from each of these to say which kernel is faster."""
    return (microseconds * share).clip(lower=NOISE_MICROSECONDS)


def entries_of(run: Run) -> pd.DataFrame:
    """Per contestant and case: the median time with its quartiles, and the floor's and torch's times beside it."""
    times = run.samples.groupby([*CASE, *ENTRY], sort=False).microseconds
    quartiles = {"low": times.quantile(0.25), "microseconds": times.median(), "high": times.quantile(0.75)}
    entries = pd.DataFrame({**quartiles, "samples": times.count()}).reset_index()
    entries = entries.assign(place=entries.role.map(_ROLES.index)).sort_values(
        ["place", "sorted"], ascending=[True, False]
    )
    entries["order"] = np.where(entries["sorted"], "sorted", "unsorted")
    entries["set"] = entries.workload.map({workload: set_of(workload) for workload in entries.workload.unique()})
    entries.loc[(entries.status == "unsupported") & entries.detail.str.contains(_WAS_ABSENT), "status"] = "missing"
    for name in ("floor", "torch"):
        theirs = entries[entries.contestant == name].set_index(KEY).microseconds
        entries = entries.join(theirs.rename(name), on=KEY)
    return entries.assign(floors=entries.microseconds / entries.floor, over_torch=entries.torch / entries.microseconds)


def duels_of(entries: pd.DataFrame) -> pd.DataFrame:
    """Per case that both got right: the engine against the fastest peer that is exact and returns indices."""
    right = entries[entries.status == "ok"]
    peers = right[right.role == "peer"]
    best = peers.sort_values("microseconds").drop_duplicates(KEY)
    best = best[[*KEY, "contestant", "microseconds"]].set_axis([*KEY, "peer", "peer_microseconds"], axis="columns")
    duels = right[right.role == "engine"].merge(best, on=KEY)
    rivals = right[(right.role == "peer") & (right.contestant != "torch")]
    duels["contested"] = duels.set_index(KEY).index.isin(rivals.set_index(KEY).index)
    lost = duels.microseconds > duels.peer_microseconds + noise_of(duels.peer_microseconds)
    return duels.assign(over_peer=duels.peer_microseconds / duels.microseconds, lost=lost)


def contested(duels: pd.DataFrame) -> pd.DataFrame:
    """The cases that a peer other than torch also ran, if there are any. The rest would flatter an average."""
    return duels[duels.contested] if duels.contested.any() else duels


def against(duels: pd.DataFrame, baseline: str) -> pd.DataFrame:
    """The cases on other distributions, with the engine's time as a multiple of its own time on `baseline`."""
    usual = duels[duels.distribution == baseline].set_index(["workload", "order"]).microseconds
    others = duels[duels.distribution != baseline].join(usual.rename("usual"), on=["workload", "order"], how="inner")
    return others.assign(slowdown=others.microseconds / others.usual)


def mean_ratio(ratios: pd.Series) -> float:
    """The geometric mean, the only one that treats a ratio and its inverse alike."""
    return float(np.exp(np.log(ratios).mean()))
