"""Does the atomic cascade's speed-up over CUB hold on datacenter GPUs? The conclusions, computed from runs."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from topklab.lab.bench.results import entries_of, mean_ratio
from topklab.lab.bench.runs import Run
from topklab.lab.display import Prose, Table, Verdict, listed
from topklab.lab.studies.datacenter.counting import COUNTERS
from topklab.lab.studies.wording import short_name, shown, span

# From NVIDIA/cccl issue 8274: CUB's microseconds, and the cascade's change in time in percent, by k.
WORKSTATION = "RTX PRO 6000 (published)"
_PUBLISHED_KS = (2, 4, 8, 16, 32, 64)
_PUBLISHED = {
    "float32": (1370, (-44.33, -44.04, -43.11, -41.44, -36.64, -23.79)),
    "float64": (4000, (-65.61, -65.36, -65.12, -63.99, -59.24, -44.21)),
}
PUBLISHED = pd.DataFrame(
    {"gpu": WORKSTATION, "contestant": "cascade", "dtype": dtype, "k": k, "cub": cub, "change": percent / 100}
    for dtype, (cub, percents) in _PUBLISHED.items()
    for k, percent in zip(_PUBLISHED_KS, percents, strict=True)
)
_AIMED_BELOW_K = 20
_CASE = ["workload", "distribution"]


class Datacenter:
    """The study's findings from one run for each GPU. Its methods give text and tables, and its attributes feed charts.

    `entries` has a row per GPU, case and contestant. Its column `change` is the time over CUB's time, minus one.
    """

    def __init__(self, runs: Sequence[Run]) -> None:
        self.entries = pd.concat(map(_entries, runs), ignore_index=True)
        timed = self.entries.dropna(subset="change")
        normal = timed[timed.distribution == "normal"].sort_values(["dtype", "n", "k"], kind="stable")
        self.table = normal[normal.regime == "table"]
        self.cascade = self.table[self.table.contestant == "cascade"]
        self.changes = pd.concat([PUBLISHED, self.cascade], ignore_index=True)
        self.lengths = normal[normal.k.isin(normal.k[normal.regime == "lengths"])]
        full = self.entries[(self.entries.regime == "table") & (self.entries.dtype == "float32")]
        self.distributions = full[full.k.isin(full.k[full.distribution != "normal"])]
        self.counted = timed[(timed.regime == "table") & (timed.contestant == "cascade")]

    def verdict(self) -> Verdict:
        both = self.cascade.merge(PUBLISHED, on=["dtype", "k"], suffixes=("", "_published"))
        if both.empty:
            return Verdict("No case of the published table was timed.")
        aimed, wins = both[both.k < _AIMED_BELOW_K], both.change < 0
        answer = "holds" if wins.all() else "does not hold" if not wins.any() else "holds only in part"
        if not wins.all() and len(aimed) and (aimed.change < 0).all():
            answer = f"holds for k below {_AIMED_BELOW_K}, which it aims at, but not over the whole published table"
        ours = self.table[self.table.contestant == "topklab"].merge(self.cascade, on=["gpu", *_CASE])
        return Verdict(
            f"On the {listed(both.gpu)}, for {both.n.iloc[0]:,} normal values, the cascade's gain over CUB {answer}.",
            f"It beats DeviceTopK::MaxKeys in {wins.sum()} of {len(both)} cases of "
            f"that table, and comes within five points of the published gain, or betters it, in "
            f"{(both.change <= both.change_published + 0.05).sum()}. "
            + " ".join(
                f"{gpu}, {dtype}: {own.change.iloc[0]:+.0%} in time at k={own.k.iloc[0]}, and {_end_of_gain(own)}."
                for (gpu, dtype), own in self.cascade.groupby(["gpu", "dtype"])
            ),
            self._shortest_gain(),
            self._worst_values(),
            f"topklab.topk, which also returns indices, runs at {span(ours.speed_x, unit='x')} CUB's speed "
            f"and {span(ours.speed_x / ours.speed_y, unit='x')} the cascade's."
            if len(ours)
            else "",
        )

    def published_table(self) -> Table:
        rows = pd.concat([PUBLISHED, self.table[self.table.contestant != "cub_keys"]])
        rows = rows[rows.k.isin(_PUBLISHED_KS)]
        return Table(
            ["time against CUB", "GPU", "CUB", "kernel", *(f"k={k}" for k in _PUBLISHED_KS)],
            (
                [dtype, gpu, f"{own.cub.median() / 1000:.2f} ms", name]
                + [shown(own.change[own.k == k].mean(), "+.1%") for k in _PUBLISHED_KS]
                for dtype, alike in rows.groupby("dtype")
                for gpu, on_gpu in alike.groupby("gpu", sort=False)
                for name, own in on_gpu.groupby("contestant")
            ),
        )

    def room(self) -> Prose:
        """How much any kernel could gain on CUB."""
        return Prose(
            *(
                f"{gpu}, {dtype}: CUB takes {(own.cub / own.floor).median():.2f}x the time of one read, so no kernel "
                f"can save more than {1 - (own.floor / own.cub).median():.0%} of it. The cascade takes "
                f"{span(own.floors, unit='x')}."
                for (gpu, dtype), own in self.cascade.groupby(["gpu", "dtype"])
            )
        )

    def ends_of_gain(self) -> Table:
        every = pd.concat([self.lengths[self.lengths.regime == "lengths"], self.table])
        groups = every[every.contestant == "cascade"].groupby(["dtype", "n", "gpu"])
        return Table(
            ["dtype", "n", "GPU", "the cascade against CUB"],
            ([dtype, f"{n:,}", gpu, _end_of_gain(own)] for (dtype, n, gpu), own in groups),
        )

    def atomics(self) -> Table:
        own = self.counted[(self.counted.gpu == self.counted.gpu.iloc[0]) & (self.counted.dtype == "float32")]
        return Table(
            ["float32 values", "k", "elements inserted", "shared atomics", "as warp instructions", "global", "µs"],
            (
                [row.distribution, row.k, f"{row.shared_atomics / row.k / row.n:.2%}"]
                + [f"{getattr(row, column):,.0f}" for column in (*COUNTERS, "microseconds")]
                for row in own.itertuples()
            ),
        )

    def why(self) -> Prose:
        """A straight line through time against atomics on normal values, tested on the other values."""
        lines = []
        for (gpu, dtype), counted in self.counted.groupby(["gpu", "dtype"]):
            own, others = (counted[(counted.distribution == "normal") == wanted] for wanted in (True, False))
            if len(own) < 3:
                continue
            slope, base = np.polyfit(own.shared_atomics, own.microseconds, 1)
            fit = own.shared_atomics.corr(own.microseconds) ** 2
            errors = ((base + slope * others.shared_atomics) / others.microseconds - 1).abs()
            lines.append(
                f"{gpu}, {dtype}: {span(own.shared_atomics / own.k / own.n, '.1%')} of normal values are inserted, at "
                f"k atomics each. The time is {base:.0f} µs plus {slope * 1e6:.1f} µs per million (R² = {fit:.3f}), "
                f"which meets CUB's time at {(own.cub.median() - base) / slope / 1e6:.0f} million. The merge's global "
                f"atomics are at most {(own.global_atomics / own.shared_atomics).max():.1%} as many."
                + (
                    f" The same line gives the time on all other values to within {errors.max():.0%}."
                    if len(others)
                    else ""
                )
            )
        return Prose(*lines or ["A fit needs at least three values of k."])

    def _shortest_gain(self) -> str:
        own = self.lengths[self.lengths.contestant == "cascade"]
        if own.empty:
            return ""
        wins = (own.change < 0).groupby(own.n).agg(["sum", "size"])
        counts = (f"{won} of {cases} cases at n={n:,}" for n, won, cases in wins.itertuples())
        return f"Over lengths, it beats CUB in {listed(counts)}."

    def _worst_values(self) -> str:
        own = self.distributions[self.distributions.contestant == "cascade"].dropna(subset="change")
        if own.empty:
            return ""
        worst, best = own.loc[own.change.idxmax()], own.loc[own.change.idxmin()]
        wrong = self.entries.query("contestant == 'cascade_as_published' and status == 'wrong'")
        twins = self.table[self.table.contestant == "cascade_as_published"].merge(self.cascade, on=["gpu", *_CASE])
        text = (
            f"Over distributions, its time runs from {1 + best.change:.2f}x CUB's ({best.distribution}, k={best.k}) to "
            f"{1 + worst.change:.1f}x ({worst.distribution}, k={worst.k})."
        )
        if len(twins):
            ratio = mean_ratio(twins.microseconds_x / twins.microseconds_y)
            text += f" All this is with the sentinel corrected. As published it takes {ratio:.2f}x that time on normal"
            text += (
                f" values, and gave wrong results on {listed(wrong.distribution)} ones." if len(wrong) else " values."
            )
        return text


def _entries(run: Run) -> pd.DataFrame:
    if missing := [name for name in COUNTERS if name not in run.samples]:
        raise ValueError(f"this is no run of the datacenter study: it lacks {listed(missing)}")
    entries = entries_of(run).join(run.samples.groupby(_CASE)[[*COUNTERS]].first(), on=_CASE)
    cub = entries[entries.contestant == "cub_keys"].set_index(_CASE).microseconds
    entries = entries.join(cub.rename("cub"), on=_CASE).assign(gpu=short_name(run.manifest["gpu"]["name"]))
    return entries.assign(change=entries.microseconds / entries.cub - 1, speed=entries.cub / entries.microseconds)


def _end_of_gain(cascade: pd.DataFrame) -> str:
    """Up to which k the cascade beats CUB, from its times on one array in the order of k."""
    losses = cascade.k[cascade.change >= 0]
    if losses.empty:
        return f"it still gains at k={cascade.k.max()}"
    before = cascade.k[cascade.k < losses.min()]
    if before.empty:
        return f"it already loses at k={losses.min()}"
    return f"the gain ends between k={before.max()} and {losses.min()}"
