"""What each change to the cascade buys, and what follows from that for the proposal's authors."""

import itertools

import pandas as pd

from topklab.lab.display import Prose, Table, Verdict, listed
from topklab.lab.studies.datacenter import kernels
from topklab.lab.studies.datacenter.entries import CASE, cells_by_k, gain_range, gain_ranges
from topklab.lab.studies.datacenter.kernels import LABELS, STEPS
from topklab.lab.studies.datacenter.references import PUBLISHED_KS
from topklab.lab.studies.wording import shown, span

_MOST_COLUMNS = 7  # of times in a table; more would not fit in a window of 800 pixels


class Ladder:
    """The cascade's forms, each one change on from the last.

    `table` has the timed cases of the long array of normal values. Its column `step_change` is a form's time over that
    of the form before it, minus one.
    """

    def __init__(self, entries: pd.DataFrame) -> None:
        previous = {later: earlier for earlier, later in itertools.pairwise(STEPS)}
        times = entries.set_index(["gpu", *CASE, "contestant"]).microseconds.rename("before")
        entries = entries.assign(previous=entries.contestant.map(previous).fillna(""))
        entries = entries.join(times, on=["gpu", *CASE, "previous"])
        self._entries = entries.assign(step_change=entries.microseconds / entries.before - 1)
        self._timed = self._entries.dropna(subset="change")
        table = self._timed[(self._timed.regime == "table") & (self._timed.distribution == "normal")]
        table = table.assign(kernel=table.contestant.map(LABELS), rung=table.contestant.map([*LABELS].index))
        self.table = table.sort_values(["dtype", "k"], kind="stable")

    def times(self, dtype: str) -> Table:
        """Microseconds on the first GPU."""
        rows = self.table[(self.table.gpu == self._entries.gpu.iloc[0]) & (self.table.dtype == dtype)]
        ks = _table_ks(rows)
        rows = rows[rows.k.isin(ks)]
        return Table(
            [f"µs, {dtype}, {listed(rows.gpu)}", "Whose code", *(f"k={k}" for k in ks), "Spread"],
            (
                [label, whose, *cells_by_k(own, "microseconds", ks, ".0f"), f"{own.spread.max():.1%}"]
                for label, whose, own in _by_kernel(rows)
            ),
        )

    def savings(self) -> Table:
        """How each step changes the time of the step before it."""
        rows = self.table.dropna(subset="step_change")
        ks = _table_ks(rows)
        return Table(
            ["Change in time", "Whose code", "GPU", "dtype", *(f"k={k}" for k in ks)],
            (
                [label, whose, gpu, dtype, *cells_by_k(own, "step_change", ks, "+z.0%")]
                for label, whose, of_step in _by_kernel(rows)
                for (gpu, dtype), own in of_step.groupby(["gpu", "dtype"])
            ),
        )

    def limits(self) -> Table:
        """Up to which k each kernel beats CUB."""
        rows = self.table[~self.table.contestant.isin([kernels.CUB, "floor"])]
        columns = sorted(set(zip(rows.gpu, rows.dtype, strict=True)))

        def cell(own: pd.DataFrame, gpu: str, dtype: str) -> str:
            there = own[(own.gpu == gpu) & (own.dtype == dtype)]
            return gain_range(there) if len(there) else "did not run"

        return Table(
            ["Beats CUB", "Whose code", *(f"{gpu}, {dtype}" for gpu, dtype in columns)],
            ([label, whose, *(cell(own, *column) for column in columns)] for label, whose, own in _by_kernel(rows)),
        )

    def advice(self) -> Verdict | Prose:
        """What we would tell the proposal's authors. A point whose cases did not run is left out."""
        points = [self._sentinel(), self._atomic(), self._loads_and_look(), self._bad_inputs()]
        if not any(points):
            return Prose("No advice follows from this run, since it did not time the steps of the ladder.")
        return Verdict.of_answers(*filter(None, points))

    def _step(self, name: str) -> pd.DataFrame:
        """A step's rows, where the step before it ran too."""
        return self.table[self.table.contestant == name].dropna(subset="step_change")

    def _sentinel(self) -> tuple[str, str] | None:
        corrected = self._step(kernels.CORRECTED)
        if corrected.empty:
            return None
        wrong = self._entries[self._entries.status == "wrong"]
        spoiled = wrong.distribution[wrong.contestant == kernels.AS_PUBLISHED]
        checked = self._entries.query("contestant == @kernels.CORRECTED and status in ('ok', 'wrong')")
        return (
            "Fill the slots with 0, the lowest key, and not with DefaultKey().",
            "That is one line. Without it every negative winner is lost"
            + (f", which here spoiled the results on {listed(spoiled)} values" if len(spoiled) else "")
            + f". With it {(checked.status == 'ok').sum()} of {len(checked)} results were right. Negative values then "
            f"get into the slots too, which changes the time by {span(corrected.step_change, '+z.0%')}.",
        )

    def _atomic(self) -> tuple[str, str] | None:
        shared = self._step(kernels.SHARED_ATOMICS)
        if shared.empty:
            return None
        by_dtype = (f"{span(own.step_change, '+z.0%')} in {dtype}" for dtype, own in shared.groupby("dtype"))
        faster = shared.step_change.median() < 0
        return (
            "Use atomicMax_block on the shared slots." if faster else "Keep atomic_ref on the shared slots.",
            "cuda::atomic_ref gives an atomic on a generic address, and atomicMax_block one for shared memory. "
            f"The switch changes the time by {', and by '.join(by_dtype)}. With both changes the cascade beats CUB "
            f"{gain_ranges(shared)}.",
        )

    def _loads_and_look(self) -> tuple[str, str] | None:
        vector, look = self._step(kernels.VECTOR_LOADS), self._step(kernels.READ_LAST_SLOT)
        if vector.empty or look.empty:
            return None
        first = vector[vector.k == vector.k.min()]
        published = look[look.k <= max(PUBLISHED_KS)]
        last = published[published.k == published.k.max()] if len(published) else look[look.k == look.k.min()]
        faster = first.step_change.median() < 0 and last.step_change.median() < 0
        return (
            "Load 16 bytes at a time, and look at the last slot before inserting."
            if faster
            else "Vector loads and a look at the last slot do not both pay here.",
            f"The loads change the time at k={first.k.iloc[0]} by {span(first.step_change, '+z.0%')}, and the look "
            f"changes it at k={last.k.iloc[0]} by {span(last.step_change, '+z.0%')}. The cascade then beats CUB "
            f"{gain_ranges(look)}.",
        )

    def _bad_inputs(self) -> tuple[str, str] | None:
        """Where even the last step loses, at a k that pays on the long array of normal values."""
        best = self._timed[self._timed.contestant == kernels.READ_LAST_SLOT]
        usual = self._step(kernels.READ_LAST_SLOT).query("change < 0")[["gpu", "dtype", "k"]]
        losses = best.merge(usual).query("change >= 0")
        grounds = []
        if len(other_values := losses[losses.distribution != "normal"]):
            worst = other_values.loc[other_values.change.idxmax()]
            grounds.append(
                f"On {worst.distribution} values it takes up to {shown(1 + worst.change, '.1f')} times CUB's time "
                f"(k={worst.k}, {worst.gpu})."
            )
        if len(other_lengths := losses[losses.distribution == "normal"]):
            worst = other_lengths.loc[other_lengths.k.idxmin()]
            grounds.append(f"On {worst.n:,} values it already loses at k={worst.k} ({worst['dtype']}, {worst.gpu}).")
        if not grounds:
            return None
        return "Do not choose it by k alone.", " ".join(["Even with every change, the input matters.", *grounds])


def _by_kernel(rows: pd.DataFrame) -> list[tuple[str, str, pd.DataFrame]]:
    """Each kernel's label, whose code it is, and its rows, in the ladder's order."""
    present = [name for name in LABELS if (rows.contestant == name).any()]
    return [(LABELS[name], kernels.whose_code(name), rows[rows.contestant == name]) for name in present]


def _table_ks(rows: pd.DataFrame) -> list[int]:
    """Every k that ran if they fit into a table, and else the first powers of two. The chart shows them all."""
    ks = sorted(rows.k.unique().tolist())
    powers = [k for k in ks if k.bit_count() == 1]
    return (powers if len(ks) > _MOST_COLUMNS and powers else ks)[:_MOST_COLUMNS]
