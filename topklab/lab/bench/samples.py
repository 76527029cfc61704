"""The DataFrame that `topklab.bench` returns, and how a notebook shows it."""

from typing import Any

import pandas as pd

from topklab.core.errors import MissingExtraError, require
from topklab.lab.display import Table

_SHOWN_COLUMNS = {"workload", "device", "timing", "contestant", "role", "status", "detail", "microseconds"}


class Samples(pd.DataFrame):
    """What `bench` returns: a DataFrame with a row for each sample, which a notebook shows as a chart of the medians.

    Whatever pandas derives from it, such as `samples.head()`, is an ordinary DataFrame and shows as a table.
    """

    def chart(self) -> Any:
        """The medians as an Altair chart, with a note for each contestant that has no time."""
        require("altair", "report")
        from topklab.charts.medians import medians

        return medians(self)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        if self.empty or not _SHOWN_COLUMNS.issubset(self.columns):  # The user has changed it in place.
            return {"text/html": super()._repr_html_()}
        table = self._median_table()
        try:
            spec = self.chart().to_dict()
        except MissingExtraError:
            return {"text/html": table._repr_html_(), "text/plain": repr(table)}
        from topklab.charts.renderer import bundle

        return bundle(spec, repr(table))

    def _repr_html_(self) -> None:
        """JupyterLab prefers HTML to a chart, so pandas' table would hide it."""

    def _median_table(self) -> Table:
        medians = self.groupby(["timing", "contestant", "status", "detail"], sort=False).microseconds.median()
        rows = [
            (timing, contestant, f"{microseconds:,.1f}" if status == "ok" else status, detail)
            for (timing, contestant, status, detail), microseconds in medians.items()
        ]
        return Table(["timing", "contestant", "median, µs", "note"], rows)
