"""Who wins where, the published gate, and the cost of determinism: the conclusions, computed from a run."""

from typing import Any

import pandas as pd
import torch

from topklab.core.device import Device
from topklab.integrations import policies
from topklab.lab.bench.results import entries_of, mean_ratio
from topklab.lab.bench.runs import Run
from topklab.lab.display import Prose, Table, Verdict, listed
from topklab.lab.studies.wording import NOISE, short_name, shown, slower, span

CLAIMED_COST = (0.05, 0.10)  # of the deterministic radix kernel over the fast one
_CELL = ["rows", "n", "k"]


class Landscape:
    """The study's findings from a run. Its methods give text and tables, and its attributes feed charts.

    `grid` has a row per cell and contestant. `winners`, `duels`, `gate` and `determinism` have one per cell.
    """

    def __init__(self, run: Run) -> None:
        self._device = Device(**run.manifest["gpu"])
        self._gpu = short_name(self._device.name)
        self.entries = entries_of(run)
        timed = self.entries[(self.entries.status == "ok") & ~self.entries.role.isin(["floor", "values_only"])]
        self.grid = timed[timed.regime == "grid"].assign(share=lambda grid: 1 / grid.floors)
        self.winners = _fastest(self.grid)
        self._rivals = _fastest(self.grid[self.grid.role != "engine"])
        duels = self.grid[self.grid.role == "engine"].merge(self._rivals, on=_CELL, suffixes=("", "_rival"))
        self.duels = duels.assign(
            lead=duels.microseconds_rival / duels.microseconds,
            lost=slower(duels.microseconds, duels.microseconds_rival),
        )
        self._gated = timed[timed.regime == "gate"]
        self.gate = self._gate()
        pairs = self._of("radix_deterministic").merge(self._of("radix"), on=_CELL, suffixes=("", "_fast"))
        pairs = pairs[_CELL].assign(cost=pairs.microseconds / pairs.microseconds_fast - 1)
        self.determinism = pairs.merge(self.gate[[*_CELL, "admitted"]], on=_CELL)

    def verdict(self) -> Verdict:
        duels, lost = self.duels, self.duels[self.duels.lost]
        answer, losses = "No cell of the grid was timed.", ""
        if len(duels):
            answer = (
                f"On the {self._gpu} the default engine is the fastest in {(duels.lead >= 1).sum()} of {len(duels)} "
                f"cells, and behind by more than the noise in {len(lost) or 'none'}."
            )
            names = self.grid.groupby("role").contestant.unique()
            losses = (
                f"It meets {len(names.get('variant', ()))} variants, and the peers {listed(names.get('peer', ()))}. "
                "Against the best of them in each cell it runs at "
                f"{mean_ratio(duels.lead):.2f}x the speed (geometric mean), and at {span(duels.share, '.0%')} of the "
                "speed of one read."
            )
        if len(lost):
            worst = lost.loc[lost.lead.idxmin()]
            losses += (
                f" It loses to {listed(lost.contestant_rival)}, at worst taking {1 / worst.lead:.2f}x the time of "
                f"{worst.contestant_rival} on {worst.workload}."
            )
        return Verdict(answer, losses, *self.gate_in_words().paragraphs[:1], *self.cost_in_words().paragraphs[:1])

    def standings(self) -> Table:
        grid = self.entries[self.entries.regime == "grid"]
        rows: list[list[Any]] = [
            [
                name,
                len(own),
                (grid.status[grid.contestant == name] == "unsupported").sum(),
                (self.winners.contestant == name).sum(),
                "" if own.role.iloc[0] == "engine" else (self._rivals.contestant == name).sum(),
                shown(own.share.max(), ".0%"),
                own.workload[own.share.idxmax()] if own.share.notna().any() else "",
                shown(mean_ratio(own.over_torch), unit="x"),
            ]
            for name, own in self.grid.groupby("contestant")
        ]
        header = ["cells timed", "not run", "wins", "wins without the engine", "best share of the floor", "on"]
        return Table(["contestant", *header, "vs torch"], sorted(rows, key=lambda row: (-row[3], -(row[4] or 0))))

    def losses(self) -> Table | Prose:
        lost = self.duels[self.duels.lead < 1].sort_values("lead")
        if lost.empty:
            return Prose("In no cell is the engine behind.")
        return Table(
            ["cell", "engine, µs", "beaten by", "its µs", "the engine's time over it", f"more than {NOISE}"],
            (
                [
                    r.workload,
                    f"{r.microseconds:.1f}",
                    r.contestant_rival,
                    f"{r.microseconds_rival:.1f}",
                    f"{1 / r.lead:.2f}x",
                    "yes" if r.lost else "no",
                ]
                for r in lost.itertuples()
            ),
        )

    def gate_in_words(self) -> Prose:
        inside, outside = self.gate[self.gate.admitted], self.gate[~self.gate.admitted]
        if inside.empty or outside.empty:
            return Prose("Judging the published gate takes cells on both sides of it.")
        missed, lost = outside[outside.wins], outside[~outside.wins]
        return Prose(
            f"The gate tuned on a B200 is {'safe' if inside.wins.all() else 'not safe'} on the {self._gpu}: its kernel "
            f"beats torch.topk in {inside.wins.sum()} of the {len(inside)} cells that it admits, at "
            f"{span(inside.over_torch, '.1f', 'x')} the speed. Of the {len(outside)} that it turns away, a kernel "
            f"would win {len(missed)}" + (f", at {span(missed.over_torch, '.1f', 'x')}." if len(missed) else "."),
            f"The cells that it is right to turn away have {listed(sorted(lost.rows))} rows, and n of "
            f"{listed(sorted(lost.n))}."
            if len(lost)
            else "",
            "torch.topk ran its own CuTe DSL override in some cells, so there the baseline is not aten."
            if (self._of("torch").implementation != "aten").any()
            else "",
        )

    def redrawn_gate(self) -> Table:
        """The lengths on which a kernel wins, beside those that the published gate admits."""
        counts = sorted(self.gate.rows.unique())
        return Table(
            ["k", "n tried", "n admitted", *(f"n that win, {rows} rows" for rows in counts)],
            (
                [k, span(own.n, "d"), _stretches(own, own.admitted)]
                + [_stretches(own[own.rows == rows], own.wins) for rows in counts]
                for k, own in self.gate.groupby("k")
            ),
        )

    def cost_in_words(self) -> Prose:
        inside = self.determinism[self.determinism.admitted & (self.determinism.k >= 64)].cost
        if inside.empty:
            return Prose("No cell that the gate gives to the radix kernel was timed in both modes.")
        (least, most), usual = CLAIMED_COST, mean_ratio(1 + inside) - 1
        place = "below" if usual < least else "above" if usual > most else "within"
        by_length = self.determinism.groupby("n").cost.median()
        return Prose(
            f"Determinism costs the radix kernel {usual:.1%} in time inside the gate (geometric mean), {place} the "
            f"claimed {least:.0%} to {most:.0%}. Cell by cell it is {span(inside, '+.0%')}, and "
            f"{inside.between(least, most).sum()} of {len(inside)} cells lie in the claimed range.",
            f"Over all cells, the median is {listed(f'{cost:+.0%} at n={n}' for n, cost in by_length.items())}.",
        )

    def _of(self, contestant: str) -> pd.DataFrame:
        return self._gated[self._gated.contestant == contestant]

    def _gate(self) -> pd.DataFrame:
        """Inside the gate, the kernel that it picks; outside, the faster of the two."""
        kernels = self._gated[self._gated.contestant.isin(["register", "radix"])].dropna(subset="torch")
        calls = (policies.Call(policies.Operand((r.rows, r.n), torch.float32), r.k) for r in kernels.itertuples())
        answers = (policies.published(call, self._device) for call in calls)
        picks = pd.Series([pick if isinstance(pick, str) else "" for pick in answers], kernels.index, dtype=str)
        admitted = picks != ""
        cells = _fastest(kernels.assign(admitted=admitted)[~admitted | (picks == kernels.contestant)])
        return cells.assign(wins=slower(cells.torch, cells.microseconds))


def _fastest(entries: pd.DataFrame) -> pd.DataFrame:
    return entries.sort_values("microseconds", kind="stable").drop_duplicates(_CELL)


def _stretches(cells: pd.DataFrame, chosen: pd.Series) -> str:
    """The lengths of the chosen cells, as runs of neighbours on the grid."""
    by_length = chosen[cells.index].groupby(cells.n).any()
    runs = by_length.index.to_series()[by_length].groupby((~by_length).cumsum())
    return ", ".join(span(lengths, "d") for _, lengths in runs) or "none"
