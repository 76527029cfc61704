"""The speed study's conclusions and tables, all computed from a run."""

import math

import pandas as pd

from topklab.lab.bench.peers import recorded
from topklab.lab.bench.results import (
    NOISE_MICROSECONDS,
    NOISE_SHARE,
    RECORDED_NOISE_SHARE,
    against,
    contested,
    duels_of,
    entries_of,
    mean_ratio,
)
from topklab.lab.bench.runs import Run
from topklab.lab.display import Prose, Table, listed


class Speed:
    """The study's findings from a run. Its methods give text and tables, and its attributes feed charts.

    `entries` has a row per contestant and case. `duels` has one per case, with the engine against the best peer.
    `usual` names the run's first distribution, on which the headline figures rest.
    """

    def __init__(self, run: Run) -> None:
        cold = run.samples[run.samples.timing == "cold"]
        if cold.empty:
            raise ValueError("this run has no cold device times, which are what the speed study compares")
        self.entries = entries_of(Run(cold, run.manifest))
        self.duels = duels_of(self.entries)
        self.timed = self.entries[self.entries.status == "ok"]
        self.faults = self.entries[self.entries.status.isin(["wrong", "failed"])]
        self.usual: str = self.entries.distribution.iloc[0]

    def on(self, distribution: str) -> pd.DataFrame:
        """One distribution's entries for a chart, without the values-only peers, whose marks would cover others."""
        return self.timed[(self.timed.distribution == distribution) & (self.timed.role != "values_only")]

    def verdict(self) -> Prose:
        engine = self.entries[self.entries.role == "engine"]
        tried = engine[engine.status != "unsupported"]
        checked = f"topklab.topk gave the exact, stable result in {(tried.status == 'ok').sum()} of {len(tried)} cases."
        skipped = engine[engine.status == "unsupported"]
        if len(skipped):
            checked += f" {len(skipped)} more were not run: {skipped.detail.iloc[0]}."
        if len(self.faults):
            checked += f" {len(self.faults)} results, of {listed(self.faults.contestant)}, were wrong or failed."
        usual = self.duels[self.duels.distribution == self.usual]
        if usual.empty:
            return Prose(checked)
        peers = self.timed[self.timed.role == "peer"].contestant
        leads = " and ".join(
            f"{_mean_factor(part.over_peer)} {order}" for order, part in contested(usual).groupby("order")
        )
        pace = f"On {self.usual} data it runs at {_mean_factor(usual.over_torch)} the speed of torch.topk"
        if peers.nunique() > 1:
            pace += f". Against whichever of {listed(peers)} is fastest in each case, its lead is {leads}"
            pace += "" if usual.contested.all() else ", leaving out what only torch takes"
        return Prose(
            checked,
            f"{pace}. It takes {_mean_factor(usual.floors)} the time of reading the input once. These are geometric "
            f"means over {_count(usual.workload.nunique(), 'workload')}.",
            self._losses_in_words(),
        )

    def by_regime(self) -> Table:
        usual = self.duels[self.duels.distribution == self.usual]
        return _summary(f"regime ({self.usual} data)", [*usual.groupby("regime", sort=False), ("all", usual)])

    def by_distribution(self) -> Table:
        return _summary("distribution", [*self.duels.groupby("distribution", sort=False)])

    def times(self) -> Table:
        """Microseconds per call on the usual distribution."""
        usual = self.entries[(self.entries.distribution == self.usual) & (self.entries.status != "unsupported")]
        shown = usual.microseconds.map(lambda time: f"{time:.1f}" if time < 100 else f"{time:.0f}")
        pairs = shown.where(usual.status == "ok", usual.status).groupby([usual.workload, usual.contestant])
        cells, names = pairs.agg(" / ".join), usual.contestant.unique()
        return Table(
            ["µs, sorted / unsorted", *names],
            ([shape, *(cells.get((shape, name), "") for name in names)] for shape in usual.workload.unique()),
        )

    def distance_to_floor(self) -> Prose:
        usual = self.duels[self.duels.distribution == self.usual].sort_values("floors")
        if usual.empty:
            return Prose("The engine has no time to compare.")
        nearest, farthest = usual.iloc[0], usual.iloc[-1]
        return Prose(
            f"The engine is nearest to the floor on {_case(nearest)}, at {nearest.floors:.2f}x its time, and farthest "
            f"on {_case(farthest)}, at {farthest.floors:.2f}x: {farthest.microseconds:.1f} µs against "
            f"{farthest.floor:.1f} µs."
        )

    def sensitivity(self) -> Prose:
        others = against(self.duels, self.usual)
        if others.empty:
            return Prose("This run has no workload on two distributions, so it cannot say.")
        worst = others.loc[others.slowdown.idxmax()]
        return Prose(
            f"On other values the engine takes {_mean_factor(others.slowdown)} its time on {self.usual} data, and "
            f"more than twice that time in {(others.slowdown > 2).sum()} of {len(others)} cases. The worst is "
            f"{worst.slowdown:.2f}x, on {_case(worst)}."
        )

    def logits(self) -> Prose:
        real = self.duels[self.duels.distribution == "logits"]
        if real.empty:
            return Prose("This run has no times on real logits.")
        others = against(self.duels, "normal")
        slowdown = others[others.distribution == "logits"].slowdown
        return Prose(
            f"On real logits the engine runs at {_mean_factor(real.over_torch)} the speed of torch.topk and "
            f"{_mean_factor(real.over_peer)} that of the best peer."
            + (
                f" It takes {_mean_factor(slowdown)} its time on normal data of the same shapes."
                if len(slowdown)
                else ""
            )
        )

    def losses(self, past_noise: bool = False) -> Table:
        """Every case in which a peer's median is below the engine's, or only those past the noise. Worst first."""
        behind = self.duels[self.duels.lost if past_noise else self.duels.over_peer < 1]
        return Table(
            ["workload", "data", "order", "topklab µs", "peer", "peer µs", "slower", "past noise"],
            (
                [
                    *(case.workload, case.distribution, case.order, f"{case.microseconds:.1f}", case.peer),
                    *(f"{case.peer_microseconds:.1f}", f"{1 / case.over_peer:.2f}x", "yes" if case.lost else "no"),
                ]
                for case in behind.sort_values("over_peer").itertuples()
            ),
        )

    def shortfalls(self) -> Prose:
        faults = f"The last table lists {_count(len(self.faults), 'wrong or failed call')}, left out of every average."
        return Prose(
            self._losses_in_words(), faults if len(self.faults) else "No result was wrong, and no call failed."
        )

    def wrong(self) -> Table:
        columns = ["contestant", "workload", "distribution", "order", "status", "detail"]
        return Table(columns, self.faults[columns].itertuples(index=False))

    def steadiness(self) -> Prose:
        timed = self.timed[self.timed.contestant != recorded.NAME]
        if timed.empty:
            return Prose("Nothing was timed.")
        spread = (timed.high - timed.low) / timed.microseconds
        return Prose(
            f"Each time is the median of {timed.samples.min()} to {timed.samples.max()} replays, "
            f"{timed.samples.sum():,} in all. The middle half of a case's samples typically spans "
            f"{spread.median():.1%} of its time, and under {spread.quantile(0.99):.1%} in 99 cases of 100."
        )

    def contestants(self) -> Table:
        """A row per contestant. Each covers only the cases that it takes, so the rows average different cases."""
        return Table(
            ["contestant", "what ran", "cases timed", "refused", "vs torch", "time / floor"],
            (
                [
                    name,
                    listed(part.implementation[part.status == "ok"].str.replace(r"(: |, then).*", "", regex=True), "-"),
                    *((part.status == status).sum() for status in ("ok", "unsupported")),
                    *(_mean_factor(ratios) for ratios in (part.over_torch, part.floors)),
                ]
                for name, part in self.entries.groupby("contestant", sort=False)
            ),
        )

    def _losses_in_words(self) -> str:
        has_stand_in = recorded.NAME in set(self.timed.contestant)
        wider = f"; {RECORDED_NOISE_SHARE:.0%} against {recorded.NAME}" if has_stand_in else ""
        noise = f"by more than noise ({NOISE_SHARE:.0%} and {NOISE_MICROSECONDS} µs{wider})"
        lost = self.duels[self.duels.lost].sort_values("over_peer")
        if lost.empty:
            return f"In none of the {len(self.duels)} cases compared is a peer faster {noise}."
        worst = lost.iloc[0]
        return (
            f"In {len(lost)} of {len(self.duels)} cases a peer is faster {noise}. The worst is {_case(worst)}, where "
            f"the engine takes {1 / worst.over_peer:.2f}x the time of {worst.peer}."
        )


def _summary(title: str, groups: list[tuple[str, pd.DataFrame]]) -> Table:
    return Table(
        [title, "cases", "vs torch", "vs best peer, sorted", "vs best peer, unsorted", "worst", "time / floor"],
        (
            [
                *(name, len(part), _mean_factor(part.over_torch)),
                *(_mean_factor(contested(part[part.order == order]).over_peer) for order in ("sorted", "unsorted")),
                *(_mean_factor(part.over_peer.nsmallest(1)), _mean_factor(part.floors)),
            ]
            for name, part in groups
            if len(part)
        ),
    )


def _mean_factor(ratios: pd.Series) -> str:
    mean = mean_ratio(ratios)
    return "-" if math.isnan(mean) else f"{mean:.2f}x" if mean < 10 else f"{mean:.1f}x"


def _case(case: pd.Series) -> str:
    return f"{case.workload} ({case.distribution}, {case.order})"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
