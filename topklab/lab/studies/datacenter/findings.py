"""Does the atomic cascade's speed-up over CUB hold on datacenter GPUs? The evidence, computed from runs."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from topklab.lab.bench.runs import Run
from topklab.lab.display import Prose, Table, Verdict
from topklab.lab.studies.datacenter.counting import COUNTERS, IMPROVED_COUNTER
from topklab.lab.studies.datacenter.entries import cells_by_k, entries_against_cub, gain_range
from topklab.lab.studies.datacenter.kernels import AS_PUBLISHED, LABELS, whose_code
from topklab.lab.studies.datacenter.ladder import Ladder
from topklab.lab.studies.datacenter.references import ORIGINAL, ORIGINAL_KS, PUBLISHED, PUBLISHED_KS, WORKSTATION
from topklab.lab.studies.datacenter.verdict import conclude
from topklab.lab.studies.wording import shown, span


class Datacenter:
    """The study's findings from one run for each GPU. Its methods give text and tables, and its attributes feed charts.

    `entries` has a row per GPU, case and contestant. Its column `change` is the time over CUB's time, minus one.
    `ladder` says what each improvement of the cascade buys.
    """

    def __init__(self, runs: Sequence[Run]) -> None:
        self.entries = pd.concat(map(entries_against_cub, runs), ignore_index=True)
        self.ladder = Ladder(self.entries)
        timed = self.entries.dropna(subset="change")
        normal = timed[timed.distribution == "normal"].sort_values(["dtype", "n", "k"], kind="stable")
        self.table = normal[normal.regime == "table"]
        self.cascade = self.table[self.table.is_subject]
        published = PUBLISHED.assign(gpu=f"{WORKSTATION} (published)")
        self.changes = pd.concat([published, self.cascade[self.cascade.k <= max(PUBLISHED_KS)]], ignore_index=True)
        both = self.cascade[self.cascade.contestant == AS_PUBLISHED].merge(ORIGINAL)
        self.deviations = both.assign(ratio=1 + both.change, deviation=(1 + both.change) / both.original - 1)
        self.lengths = normal[normal.k.isin(normal.k[normal.regime == "lengths"])]
        full = self.entries[(self.entries.regime == "table") & (self.entries.dtype == "float32")]
        self.distributions = full[full.k.isin(full.k[full.distribution != "normal"])]
        self.counted = timed[(timed.regime == "table") & timed.is_counted]

    def verdict(self) -> Verdict:
        return conclude(self.table, self.deviations)

    def published_table(self) -> Table:
        """The cascade's change in time against CUB, in the proposal and in the runs."""
        measured = self.cascade[self.cascade.k.isin(PUBLISHED_KS)]
        rows = pd.concat(
            [PUBLISHED.assign(whose="the authors'"), measured.assign(whose=measured.contestant.map(whose_code))]
        )

        def spread(own: pd.DataFrame) -> str:
            return shown(own.spread.max(), ".1%") or "not given"

        return Table(
            ["Time against CUB", "GPU", "Whose code", "CUB, µs", *(f"k={k}" for k in PUBLISHED_KS), "Spread"],
            (
                [
                    dtype,
                    gpu,
                    whose,
                    f"{own.cub.median():.0f}",
                    *cells_by_k(own, "change", PUBLISHED_KS, "+z.1%"),
                    spread(own),
                ]
                for dtype, alike in rows.groupby("dtype")
                for (gpu, whose), own in alike.groupby(["gpu", "whose"], sort=False)
            ),
        )

    def reproduction(self) -> Table | Prose:
        """Our copy as published beside the proposal's own code, where that has a time for the same GPU and case."""
        if self.deviations.empty:
            return Prose("The proposal's own code has no time for this GPU, these cases and this form of the cascade.")
        lines = (("the authors'", "original", ".3f"), ("our copy", "ratio", ".3f"), ("deviation", "deviation", "+z.1%"))
        return Table(
            ["Time / CUB's", "Whose code", *(f"k={k}" for k in ORIGINAL_KS)],
            (
                [f"{gpu}, {dtype}", whose, *cells_by_k(own, column, ORIGINAL_KS, form)]
                for (gpu, dtype), own in self.deviations.groupby(["gpu", "dtype"])
                for whose, column, form in lines
            ),
        )

    def room(self) -> Prose:
        """How much any kernel could gain on CUB."""
        return Prose(
            *(
                f"{gpu}, {dtype}: CUB takes {(own.cub / own.floor).median():.2f}x the time of one read, so no kernel "
                f"can save more than {1 - (own.floor / own.cub).median():.0%} of it. The cascade takes "
                f"{own.floors.iloc[0]:.2f}x at k={own.k.iloc[0]}."
                for (gpu, dtype), own in self.cascade.groupby(["gpu", "dtype"])
            )
        )

    def ends_of_gain(self) -> Table:
        """Up to which k the cascade beats CUB, on each length."""
        every = pd.concat([self.lengths[self.lengths.regime == "lengths"], self.table])
        rows = every[every.is_subject]
        lengths = sorted(rows.n.unique())
        return Table(
            ["Beats CUB", "Whose code", *(f"n={n:,}" for n in lengths)],
            (
                [f"{gpu}, {dtype}", whose_code(name)]
                + [gain_range(own[own.n == n]) if (own.n == n).any() else "did not run" for n in lengths]
                for (gpu, dtype, name), own in rows.groupby(["gpu", "dtype", "contestant"])
            ),
        )

    def other_inputs(self, k: int) -> Table:
        """Microseconds in float32 on the first GPU, on each length and each distribution that ran with this k."""
        rows = self._on_first_gpu(self.entries)
        rows = rows[rows.k == k].sort_values("n", kind="stable")
        names = [name for name in LABELS if name != "floor" and (rows.contestant == name).any()]
        cells = rows.microseconds.map("{:.0f}".format).where(rows.status == "ok", rows.status)
        return Table(
            [f"µs, float32, k={k}", *(f"{LABELS[name]} ({whose_code(name)})" for name in names)],
            (
                [f"{n:,} {distribution}", *own.set_index("contestant").cell.reindex(names, fill_value="")]
                for (n, distribution), own in rows.assign(cell=cells).groupby(["n", "distribution"], sort=False)
            ),
        )

    def atomics(self) -> Table:
        """The counts in float32 on the first GPU."""
        own = self._on_first_gpu(self.counted)
        if own.empty:
            return Table([], [])
        name = own.contestant.iloc[0]
        header = [f"Values; {whose_code(name)}, {LABELS[name]}", "k", "µs", "Shared atomics", "As warp instructions"]
        return Table(
            [*header, "Global atomics", "Elements inserted", "The same with all improvements (ours)"],
            (
                [row.distribution, row.k, f"{row.microseconds:,.0f}"]
                + [f"{getattr(row, column):,.0f}" for column in COUNTERS]
                + [
                    shown(getattr(row, column) / row.k / row.n, ".2%")
                    for column in ("shared_atomics", IMPROVED_COUNTER)
                ]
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

    def _on_first_gpu(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Those in float32, the one dtype that runs on every distribution."""
        return rows[(rows.gpu == self.entries.gpu.iloc[0]) & (rows.dtype == "float32")]
