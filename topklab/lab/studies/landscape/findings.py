"""The landscape study's conclusions, computed from a run."""

from topklab.core.device import Device
from topklab.lab.bench.results import entries_of, mean_ratio
from topklab.lab.bench.runs import Run
from topklab.lab.display import Prose, Table, Verdict
from topklab.lab.studies.authors import whose_code
from topklab.lab.studies.landscape import versions
from topklab.lab.studies.landscape.gate import CLAIMED_COST, OUR_CODE, PYTORCH_CODE, Gate
from topklab.lab.studies.landscape.grid import Grid
from topklab.lab.studies.wording import short_name

__all__ = ["CLAIMED_COST", "Landscape"]

_PYTORCH_DID_NOT_RUN = "PyTorch's own kernels did not run here, so this says nothing about them."


class Landscape:
    """The study's findings from a run. Its methods give text and tables, and its attributes feed charts.

    - `grid` has a row per cell and contestant, and `winners` and `duels` one per cell, all with sorted results.
    - `unsorted_duels` is as `duels`, for the engine against the peers with unsorted results.
    - `gate` and `determinism` have a row per cell. They are of PyTorch's own kernels, or of our versions in a run that
      lacks those. Their column `code` says which.
    - `versions` pairs PyTorch's kernels with ours, and `routers` has the times on shapes of expert routing.
    """

    def __init__(self, run: Run) -> None:
        device = Device(**run.manifest["gpu"])
        self._gpu = short_name(device.name)
        self.entries = entries_of(run)
        grid, unsorted, gate, experts = (
            self.entries[self.entries.regime == regime] for regime in ("grid", "unsorted", "gate", "experts")
        )

        self._sorted, self._unsorted = Grid(grid), Grid(unsorted)
        self.grid, self.winners, self.duels = self._sorted.timed, self._sorted.winners, self._sorted.duels
        self.unsorted_duels = self._unsorted.duels

        self._pytorchs, self._ours = Gate(gate, device, PYTORCH_CODE), Gate(gate, device, OUR_CODE)
        self._shown = self._pytorchs if self._pytorchs.ran else self._ours
        self.gate, self.determinism = self._shown.cells, self._shown.determinism
        self.versions = versions.pair_with_pytorchs(gate)

        routers = experts[(experts.status == "ok") & (experts.role != "floor")]
        self.routers = routers.assign(code=routers.contestant.map(whose_code))

    def verdict(self) -> Verdict:
        ran = self._pytorchs.ran
        return Verdict(
            f"{self._winner_in_words()} {self._pytorchs.safety() if ran else _PYTORCH_DID_NOT_RUN}",
            " ".join(grid.lead_in_words(order) for order, grid in self._orders().items()),
            f"{self._pytorchs.cost()} {self._versions_in_words()}" if ran else "",
            versions.routers_in_words(self.routers),
        )

    def standings(self) -> Table:
        return self._sorted.standings()

    def absent(self) -> Prose:
        """Who has no time on the grid, and why."""
        return self._sorted.absent()

    def losses(self, sorted: bool = True) -> Table | Prose:
        return (self._sorted if sorted else self._unsorted).losses()

    def gate_in_words(self) -> Prose:
        if not self._pytorchs.ran:
            return Prose(_PYTORCH_DID_NOT_RUN, *self._ours.in_words().paragraphs)
        return Prose(*self._pytorchs.in_words().paragraphs, self._ours.safety())

    def redrawn_gate(self) -> Table:
        """The lengths on which a kernel wins, loses and was not timed, beside those that PyTorch's gate admits."""
        return self._shown.redrawn()

    def cost_in_words(self) -> Prose:
        theirs = self._pytorchs.cost_in_words().paragraphs if self._pytorchs.ran else [_PYTORCH_DID_NOT_RUN]
        return Prose(*theirs, *self._ours.cost_in_words().paragraphs)

    def versions_table(self) -> Table | Prose:
        """How much faster each of our versions is than PyTorch's own kernel."""
        return versions.pytorch_table(self.versions)

    def router_table(self) -> Table | Prose:
        return versions.router_table(self.routers)

    def routers_in_words(self) -> Prose:
        return Prose(versions.routers_in_words(self.routers))

    def _orders(self) -> dict[str, Grid]:
        return {"sorted": self._sorted, "unsorted": self._unsorted}

    def _winner_in_words(self) -> str:
        scores = [
            f"{(grid.duels.lead >= 1).sum()} of {len(grid.duels)} cells with {order} results"
            for order, grid in self._orders().items()
            if len(grid.duels)
        ]
        if not scores:
            return "No cell of the grid was timed with both the engine and a rival."
        peers = max(grid.count("peer") for grid in self._orders().values())
        against = f"{peers} peer" + "s" * (peers != 1)
        return f"On the {self._gpu}, against {against}, the default engine is the fastest in {' and '.join(scores)}."

    def _versions_in_words(self) -> str:
        if self.versions.empty:
            return ""
        return f"Our versions of those kernels run at {mean_ratio(self.versions.speed_up):.2f}x their speed."
