"""The routing study's conclusions and tables, all computed from a run."""

import pandas as pd

from topklab.lab.bench.results import entries_of
from topklab.lab.bench.runs import Run
from topklab.lab.display import Prose, Table, listed
from topklab.lab.studies.routing.cases import FEW_ROWS, LAYERS, MANY_ROWS
from topklab.lab.studies.wording import NOISE, short_name, slower, span

_INSTEAD_OF_A_TIME = {"unsupported": "-", "missing": "not built"}
# Each line of `options`: its label, then its task, distribution and contestant.
_OPTIONS = (
    ("`route`", "route", "normal", "topklab"),
    ("`route` with `counts=True`", "counts", "normal", "topklab"),
    ("`route` when all experts tie", "route", "equal", "topklab"),
    ("The backward kernel of `route`", "backward", "normal", "topklab"),
    ("Plain unsorted top-k: `topklab.topk`", "topk", "normal", "topklab"),
    ("Plain unsorted top-k: `streaming`, our version of Triton's design", "topk", "normal", "streaming"),
    ("Plain unsorted top-k: `triton_kernels.topk`, the original", "topk", "normal", "triton_kernels"),
    ("Plain unsorted top-k: `torch.topk`", "topk", "normal", "torch"),
    (f"{FEW_ROWS} tokens from a Python loop, wall time: `route`", "python_loop", "normal", "topklab"),
    (f"{FEW_ROWS} tokens from a Python loop, wall time: the reference in torch", "python_loop", "normal", "torch"),
)


class Routers:
    """The study's findings from a run.

    `entries` has a row per contestant and case. `duels` has one per layer and batch in which `route` and a published
    router were both right, with the fastest such router.
    """

    def __init__(self, run: Run) -> None:
        self._gpu = short_name(run.manifest["gpu"]["name"])
        titles = {layer.router.experts: layer.title for layer in LAYERS}
        entries = entries_of(run)
        self.entries = entries.assign(layer=entries.n.map(titles)).sort_values(["place", "n", "rows"], kind="stable")
        self._routed = self.entries[(self.entries.regime == "route") & (self.entries.distribution == "normal")]
        if self._routed.empty:
            raise ValueError("this run is not from `topklab record routing`")
        right = self._routed[self._routed.status == "ok"]
        published = right[(right.role == "peer") & (right.contestant != "torch")]
        best = published.sort_values("microseconds").drop_duplicates("workload")
        self.duels = right[right.role == "engine"].merge(best, on="workload", suffixes=("", "_peer"))

    def verdict(self) -> Prose:
        if self.duels.empty:
            return Prose("No other router ran beside `route`, so this run does not compare them.")
        leads = listed(
            f"{span(part.microseconds_peer / part.microseconds, '.2f', 'x')} on {layer}'s layer"
            for layer, part in self.duels.groupby("layer", sort=False)
        )
        lost = self.duels[slower(self.duels.microseconds, self.duels.microseconds_peer)]
        losses = f"Another is faster by more than noise ({NOISE}) in {len(lost)} of {len(self.duels)} cases"
        if len(lost):
            gap = (lost.microseconds - lost.microseconds_peer).max()
            losses += f", by up to {gap:.1f} µs, on batches of {listed(sorted(lost.rows))}"
        return Prose(
            f"On the {self._gpu}, the speed of `route` over the fastest other router is {leads}, depending on the "
            f"batch. {losses}."
        )

    def times(self) -> Table:
        """Microseconds per call of every router, by layer and batch."""
        names = self._routed.contestant.unique()
        rows = [
            [layer, tokens, *(_cell(part[part.contestant == name]) for name in names)]
            for (layer, tokens), part in self._routed.groupby(["layer", "rows"], sort=False)
        ]
        return Table(["µs per call", "tokens", *names], rows)

    def whose_code(self) -> Table:
        ran = self._routed[(self._routed.status == "ok") & (self._routed.role != "floor")]
        rows = []
        for (name, code), part in ran.groupby(["contestant", "implementation"], sort=False):
            rows.append([name, listed(part.layer), code])
        return Table(["contestant", "on", "whose code ran"], rows)

    def options(self) -> Table:
        """What the options of `route` cost, and what the choice alone takes without the weights."""
        rows = []
        for label, task, distribution, name in _OPTIONS:
            tokens = FEW_ROWS if task == "python_loop" else MANY_ROWS
            case = self.entries[["regime", "distribution", "contestant", "rows"]] == [task, distribution, name, tokens]
            found = self.entries[case.all(axis=1)]
            rows.append([label, *(_cell(found[found.layer == layer.title]) for layer in LAYERS)])
        return Table([f"µs per call, {MANY_ROWS} tokens", *(layer.title for layer in LAYERS)], rows)

    def markdown(self) -> str:
        return "\n\n".join(map(str, (self.verdict(), self.times(), self.whose_code(), self.options())))


def _cell(entries: pd.DataFrame) -> str:
    """The time of the one entry, or why it has none."""
    if entries.empty:
        return "-"
    entry = entries.iloc[0]
    return f"{entry.microseconds:.1f}" if entry.status == "ok" else _INSTEAD_OF_A_TIME.get(entry.status, entry.status)
