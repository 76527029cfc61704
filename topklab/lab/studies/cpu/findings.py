"""The CPU study's tables, computed from a run."""

import pandas as pd

from topklab.lab.bench.results import mean_ratio
from topklab.lab.bench.runs import Run
from topklab.lab.display import Prose, Table


class CpuTimes:
    """Tables from what `record` measured. `pairs` has a row per call and kind of data, with both times."""

    def __init__(self, run: Run) -> None:
        case = ["regime", "workload", "distribution"]
        ours, theirs = (run.samples[run.samples.contestant == name] for name in ("topklab", "torch"))
        pairs = ours.merge(theirs[[*case, "microseconds"]], on=case, suffixes=("", "_torch"))
        self.pairs: pd.DataFrame = pairs.assign(ratio=pairs.microseconds / pairs.microseconds_torch)

    def verdict(self) -> Prose:
        large = self.pairs[self.pairs.regime == "topk"]
        usual = large[large.distribution == large.distribution.iloc[0]]
        worst = large.loc[large.ratio.idxmax()]
        return Prose(
            f"On large inputs of normal float32 values, `topk` takes {mean_ratio(usual.ratio):.2f}x the time of "
            f"`torch.topk` (geometric mean over {len(usual)} calls). Over all kinds of data the worst is "
            f"{worst.ratio:.2f}x, on {worst.workload} ({worst.distribution.lower()})."
        )

    def ratios(self, regime: str) -> Table:
        """Our time divided by torch's, for `topk` or `extremes`."""
        return self._table("Our time / torch's", regime, self.pairs.ratio.map("{:.2f}".format))

    def small_calls(self) -> Table:
        """Small inputs are bound by the fixed cost of a call, so these are times and not ratios."""
        ours, theirs = (self.pairs[column].map("{:.0f}".format) for column in ("microseconds", "microseconds_torch"))
        return self._table("µs per call (torch's)", "small", ours + " (" + theirs + ")")

    def _table(self, title: str, regime: str, cells: pd.Series) -> Table:
        own = self.pairs.assign(cell=cells)[self.pairs.regime == regime]
        rows = ([label, *call.cell] for label, call in own.groupby("workload", sort=False))
        return Table([title, *own.distribution.unique()], rows)
