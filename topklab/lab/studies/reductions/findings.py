"""The reductions study's table, computed from a run."""

from topklab.lab.bench.results import entries_of
from topklab.lab.bench.runs import Run
from topklab.lab.display import Table
from topklab.lab.studies.wording import shown

_COLUMNS = {
    "floor": "Floor",
    "argmax": "`argmax`",
    "torch_argmax": "`torch.argmax`",
    "max": "`max`",
    "torch_max": "`torch.max`",
}


class Reductions:
    """The study's findings from a run. `entries` has a row per contestant and case."""

    def __init__(self, run: Run) -> None:
        self.entries = entries_of(run)

    def times(self) -> Table:
        """Microseconds per call. A result that was wrong, or did not run, shows its status instead."""
        rows = []
        for _, own in self.entries.groupby("workload", sort=False):
            case, by_name = own.iloc[0], own.set_index("contestant")
            shape = f"{case.n} x {case.rows}" if case.dim == 0 else f"{case.rows} x {case.n}"
            cells = by_name.microseconds.map("{:.1f}".format).where(by_name.status == "ok", by_name.status)
            floors = shown(by_name.floors["argmax"], unit="x")
            rows.append([f"{shape} {case['dtype']}", case.dim, *(cells[name] for name in _COLUMNS), floors])
        return Table(["µs per call", "`dim`", *_COLUMNS.values(), "`argmax` / floor"], rows)
