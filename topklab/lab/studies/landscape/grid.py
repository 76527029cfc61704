"""Who wins on the grid of rows, n and k, and who did not run there."""

from typing import Any

import pandas as pd

from topklab.lab.bench.contestants import PEERS
from topklab.lab.bench.results import mean_ratio
from topklab.lab.display import Prose, Table, listed
from topklab.lab.studies.authors import kind_of_code, whose_code
from topklab.lab.studies.wording import NOISE, shown, slower

CELL = ["rows", "n", "k"]
# The other roles do less than an exact top-k with indices, so their times win nothing.
_COMPETING = ("engine", "variant", "peer")


class Grid:
    """One pass over the grid, with sorted or with unsorted results.

    `timed` has a row per cell and contestant. `winners` has one for each cell in which at least two competed, and
    `duels` one for each in which the engine was among them.
    """

    def __init__(self, entries: pd.DataFrame) -> None:
        self._entries = entries[~entries.role.isin(["floor", "values_only"])]
        timed = self._entries[self._entries.status == "ok"]
        self.timed = timed.assign(share=1 / timed.floors, code=timed.role.map(kind_of_code))
        competing = self.timed[self.timed.role.isin(_COMPETING)]
        self.winners = fastest(competing[competing.duplicated(CELL, keep=False)])
        self._rivals = fastest(competing[competing.role != "engine"])
        duels = competing[competing.role == "engine"].merge(self._rivals, on=CELL, suffixes=("", "_rival"))
        self.duels = duels.assign(
            lead=duels.microseconds_rival / duels.microseconds,
            lost=slower(duels.microseconds, duels.microseconds_rival),
        )

    def count(self, role: str) -> int:
        """How many contestants of this role were timed in at least one cell."""
        return int(self.timed.contestant[self.timed.role == role].nunique())

    def lead_in_words(self, order: str) -> str:
        """The engine against its best rival, cell by cell. `order` is `sorted` or `unsorted`."""
        duels, lost = self.duels, self.duels[self.duels.lost]
        if duels.empty:
            return f"The engine met no rival with {order} results in this run."
        lead = (
            f"With {order} results the engine runs at {mean_ratio(duels.lead):.2f}x the speed of the best rival in "
            "each cell (geometric mean)"
        )
        if lost.empty:
            return f"{lead}, and is nowhere behind by more than the noise."
        worst = lost.loc[lost.lead.idxmin()]
        return (
            f"{lead}. It loses {len(lost)} of {len(duels)} cells by more than the noise, at worst taking "
            f"{1 / worst.lead:.2f}x the time of {worst.contestant_rival} on {worst.workload}."
        )

    def standings(self) -> Table:
        cells = self._entries.workload.nunique()
        rows: list[list[Any]] = []
        for name, own in self.timed.groupby("contestant"):
            role = own.role.iloc[0]
            competes = role in _COMPETING
            rows.append(
                [
                    name if competes else f"{name} ({role})",
                    whose_code(str(name)),
                    f"{len(own)} of {cells}",
                    (self.winners.contestant == name).sum() if competes else "",
                    (self._rivals.contestant == name).sum() if competes and role != "engine" else "",
                    shown(own.share.max(), ".0%"),
                    shown(mean_ratio(own.over_torch), unit="x"),
                ]
            )
        rows.sort(key=lambda row: (-(row[3] or 0), -(row[4] or 0)))
        header = ["cells timed", "wins", "wins without the engine", "best share of the floor", "speed over torch"]
        return Table(["contestant", "whose code", *header], rows)

    def losses(self) -> Table | Prose:
        if self.duels.empty:
            return Prose("The engine and a rival were timed together in no cell, so there is nothing to compare.")
        behind = self.duels[self.duels.lead < 1].sort_values("lead")
        if behind.empty:
            return Prose(f"The engine is behind in none of the {len(self.duels)} cells that were timed.")
        return Table(
            ["cell", "engine, µs", "beaten by", "whose code", "its µs", "time over its", f"by more than {NOISE}"],
            (
                [
                    duel.workload,
                    f"{duel.microseconds:.1f}",
                    duel.contestant_rival,
                    whose_code(duel.contestant_rival),
                    f"{duel.microseconds_rival:.1f}",
                    f"{1 / duel.lead:.2f}x",
                    "yes" if duel.lost else "no",
                ]
                for duel in behind.itertuples()
            ),
        )

    def absent(self) -> Prose:
        """The peers that have no time in any cell, with the reason for each, and those that lack some builds."""
        if self._entries.empty:
            return Prose("This run has no cell of the grid.")
        entered = set(self._entries.contestant)
        unasked = [name for name, peer in PEERS.items() if name not in entered and peer.role != "values_only"]
        untimed = self._entries[~self._entries.contestant.isin(self.timed.contestant)]
        not_built = self._entries[self._entries.status == "missing"].drop(untimed.index, errors="ignore")
        return Prose(
            f"This run left out {listed(unasked)}, so it says nothing about them." if unasked else "",
            *(
                f"{name} was timed in no cell: {_reason(own)}."
                for name, own in untimed.groupby("contestant", sort=False)
            ),
            *(
                f"{name} was not built for {len(own)} cells that it takes, so those say nothing about it."
                for name, own in not_built.groupby("contestant", sort=False)
            ),
            "" if unasked or len(untimed) else "Every peer was timed in at least one cell.",
        )


def _reason(untimed: pd.DataFrame) -> str:
    """That a peer is not built matters more than that it refuses the other cells."""
    not_built = untimed[untimed.status == "missing"]
    return str((not_built if len(not_built) else untimed).detail.mode().iloc[0])


def fastest(entries: pd.DataFrame) -> pd.DataFrame:
    """The entry with the least time in each cell."""
    return entries.sort_values("microseconds", kind="stable").drop_duplicates(CELL)
