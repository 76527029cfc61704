"""Whether PyTorch's gate sends a call to a kernel that beats aten, and what the deterministic radix kernel costs."""

from typing import NamedTuple

import pandas as pd
import torch

from topklab.core.device import Device
from topklab.integrations import policies
from topklab.lab.bench.results import mean_ratio
from topklab.lab.display import Prose, Table, listed
from topklab.lab.studies.landscape.cases import OURS, PYTORCHS, PYTORCHS_WIDENED
from topklab.lab.studies.landscape.grid import CELL, fastest
from topklab.lab.studies.wording import short_name, slower, span

CLAIMED_COST = (0.05, 0.10)  # PyTorch's figure for the extra time of its deterministic radix kernel


class Code(NamedTuple):
    """One implementation of the three kernels. Its dicts map a kernel to its name as a contestant."""

    title: str
    alone: dict[str, str]
    with_int64_indices: dict[str, str]


PYTORCH_CODE = Code("PyTorch's own kernels", PYTORCHS, PYTORCHS_WIDENED)
OUR_CODE = Code("our versions of PyTorch's kernels", OURS, OURS)


class Gate:
    """The gate's grid, as one implementation of the kernels ran it.

    `cells` has a row for each cell in which both aten and a kernel were timed. Inside the gate that is the kernel
    which the gate picks, and outside it the faster one. `determinism` has a row for each cell with both radix kernels.
    """

    def __init__(self, entries: pd.DataFrame, device: Device, code: Code) -> None:
        self.code, self._entries, self._device = code, entries, device
        self._timed = entries[entries.status == "ok"]
        baselines = self._timed[self._timed.contestant == "torch"]
        # From 2.13 on, torch.topk may itself run the kernels that are on trial. Such a cell has no time for aten.
        self._aten_workloads = baselines.workload[baselines.implementation == "aten"]
        self._overridden = len(baselines) - len(self._aten_workloads)
        self.cells = self._against_aten(deterministic=False)
        self._deterministic_cells = self._against_aten(deterministic=True)
        self.determinism = self._determinism()

    @property
    def ran(self) -> bool:
        return bool(self._timed.contestant.isin(self.code.alone.values()).any())

    def safety(self) -> str:
        """One sentence that says whether an admitted call is ever slower than aten."""
        inside = self.cells[self.cells.admitted]
        if inside.empty:
            return f"No cell inside the gate was timed with both aten and {self.code.title}."
        gpu, lost = short_name(self._device.name), inside[inside.loses]
        if lost.empty:
            return (
                f"PyTorch's gate is safe on the {gpu} for {self.code.title}: in the {len(inside)} cells that it "
                f"admits they run at {span(inside.over_torch, '.1f', 'x')} the speed of aten."
            )
        return (
            f"PyTorch's gate is not safe on the {gpu} for {self.code.title}: they lose to aten in {len(lost)} of the "
            f"{len(inside)} cells that it admits, taking up to {1 / lost.over_torch.min():.2f}x its time."
        )

    def in_words(self) -> Prose:
        outside = self.cells[~self.cells.admitted]
        missed = outside[outside.wins]
        turned_away = f"Of the {len(outside)} timed cells that it turns away, a kernel would win {len(missed)}"
        turned_away += f", at {span(missed.over_torch, '.1f', 'x')} the speed of aten." if len(missed) else "."
        return Prose(
            self.safety(),
            _inside_in_words("By default", self.cells),
            _inside_in_words("Under torch.use_deterministic_algorithms", self._deterministic_cells),
            turned_away if len(outside) else "",
            f"In {self._overridden} cells torch.topk ran its own override and not aten, so they are left out."
            if self._overridden
            else "",
        )

    def redrawn(self) -> Table:
        """For each k and row count, the lengths by their outcome. Row counts with the same outcomes share a line."""
        lengths = sorted(self._entries.n.unique())
        lines: dict[tuple[object, ...], list[int]] = {}
        for (k, rows), own in self.cells.groupby(["k", "rows"]):
            possible = [n for n in lengths if n > k]
            level = ~own.wins & ~own.loses
            groups = [own.n[own.admitted], own.n[own.wins], own.n[level], own.n[own.loses], set(possible) - set(own.n)]
            lines.setdefault((k, *(_stretches(possible, set(group)) for group in groups)), []).append(rows)
        outcomes = [f"n won by {self.code.title}", "n within the noise", "n won by aten", "n not timed"]
        return Table(
            ["k", "rows", "n that the gate admits", *outcomes],
            ([k, listed(counts), *stretches] for (k, *stretches), counts in lines.items()),
        )

    def cost(self) -> str:
        """One sentence that gives the usual cost of determinism, where the gate picks the radix kernel."""
        costs = self.determinism.cost[self.determinism.admitted]
        if costs.empty:
            return f"No cell that the gate gives to the radix kernel was timed in both modes with {self.code.title}."
        least, most = CLAIMED_COST
        usual = mean_ratio(1 + costs) - 1
        place = "below" if usual < least else "above" if usual > most else "within"
        return (
            f"In {self.code.title}, determinism costs {usual:.1%} in time inside the gate (geometric mean), {place} "
            f"the claimed {least:.0%} to {most:.0%}."
        )

    def cost_in_words(self) -> Prose:
        costs = self.determinism.cost[self.determinism.admitted]
        if costs.empty:
            return Prose(self.cost())
        return Prose(
            f"{self.cost()} Cell by cell it is {span(costs, '+z.0%')}, and {costs.between(*CLAIMED_COST).sum()} of "
            f"{len(costs)} cells lie in the claimed range."
        )

    def _against_aten(self, deterministic: bool) -> pd.DataFrame:
        radix = "radix_deterministic" if deterministic else "radix"
        kernel_of = {self.code.with_int64_indices[kernel]: kernel for kernel in ("register", radix)}
        timed = self._timed[self._timed.contestant.isin(kernel_of) & self._timed.workload.isin(self._aten_workloads)]
        picks = self._picks(timed, deterministic)
        timed = timed.assign(kernel=timed.contestant.map(kernel_of), admitted=picks != "", code=self.code.title)
        cells = fastest(timed[~timed.admitted | (picks == timed.kernel)])
        return cells.assign(wins=slower(cells.torch, cells.microseconds), loses=slower(cells.microseconds, cells.torch))

    def _determinism(self) -> pd.DataFrame:
        fast, deterministic = (
            self._timed[self._timed.contestant == self.code.alone[kernel]]
            for kernel in ("radix", "radix_deterministic")
        )
        pairs = deterministic.merge(fast, on=CELL, suffixes=("", "_fast"))
        return pairs[CELL].assign(
            cost=pairs.microseconds / pairs.microseconds_fast - 1,
            admitted=self._picks(pairs, deterministic=False) == "radix",
            code=self.code.title,
        )

    def _picks(self, cells: pd.DataFrame, deterministic: bool) -> pd.Series:
        """The kernel that the gate picks for each of these cells, or an empty string where it leaves one to aten."""
        picks = []
        for cell in cells.itertuples():
            x = policies.Operand((cell.rows, cell.n), torch.float32)
            answer = policies.published(policies.Call(x, cell.k, deterministic=deterministic), self._device)
            picks.append(answer if isinstance(answer, str) else "")
        return pd.Series(picks, cells.index, dtype=str)


def _inside_in_words(mode: str, cells: pd.DataFrame) -> str:
    inside = cells[cells.admitted]
    if inside.empty:
        return ""
    worst = inside.loc[inside.over_torch.idxmin()]
    return (
        f"{mode}, the kernel that the gate picks wins {inside.wins.sum()} and loses {inside.loses.sum()} of "
        f"{len(inside)} cells by more than the noise. It runs at {mean_ratio(inside.over_torch):.2f}x the speed of "
        f"aten (geometric mean), and at worst {worst.over_torch:.2f}x, on {worst.workload}."
    )


def _stretches(lengths: list[int], chosen: set[int]) -> str:
    """The chosen lengths, with neighbours on the grid joined into ranges. No range spans a length that is left out."""
    is_chosen = pd.Series([n in chosen for n in lengths])
    stretches = pd.Series(lengths)[is_chosen].groupby((~is_chosen).cumsum())
    return ", ".join(span(stretch, "d") for _, stretch in stretches)
