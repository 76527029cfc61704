"""Charts that set published kernels, as their authors shipped them, beside our own. Each gives None without data."""

from typing import Any

import altair as alt
import pandas as pd

from topklab.charts import theme
from topklab.charts.panels import SHORT_LENGTH, finished_chart, log_axis, panels, reference_line
from topklab.charts.tooltips import tooltips

__all__ = ["against_aten", "engine_leads", "faults", "routers", "versions"]

_RIGHT, _ALLOWED, _WRONG, _NOT_RUN = "#d1e5f0", "#fee8b0", "#f4a582", "#f2f2f2"
_FAULT_NAMES = {
    "wrong_values": "values",
    "bad_indices": "index",
    "nan_order": "order",
    "nan_bits": "bits",
    "zero_order": "order",
    "tie_order": "order",
    "run_to_run": "varies",
}


@finished_chart
def engine_leads(table: pd.DataFrame) -> Any:
    """The engine's speed over its best rival's in each cell, by the size of the input.

    Takes `Landscape.duels`, whose results are sorted.
    """
    table = table.assign(elements=table.rows * table.n, lead=table.lead.round(2))
    x = log_axis(alt.X, table.elements, "elements in the input").axis(format="~s", values=[10**p for p in range(2, 10)])
    y = log_axis(alt.Y, table.lead, "speed / best rival's, sorted", also=(1,))
    legend = alt.Legend(orient="top", direction="vertical", title=None, labelExpr="'the rival is ' + datum.label")
    codes = ["its authors' code", "our version of a design"]
    colour = alt.Color("code_rival:N", legend=legend).scale(domain=codes, range=[theme.GREEN, theme.ORANGE])
    shape = alt.Shape("code_rival:N").scale(domain=codes, range=["circle", "diamond"])
    shown = ["workload", "contestant_rival", "lead"]
    points = alt.Chart().mark_point(filled=True, size=45, opacity=0.8).encode(x, y, colour, shape)
    points = points.encode(tooltip=tooltips(table, shown))
    chart = alt.LayerChart(data=table[[*shown, "elements", "code_rival"]], layer=[reference_line(y=1), points])
    return chart.properties(width=theme.LEAD_WIDTH, height=theme.LEAD_HEIGHT)


@finished_chart
def versions(table: pd.DataFrame) -> Any:
    """The speed of our version of each kernel over that of PyTorch's own, with a point for each k.

    Takes `Landscape.versions`.
    """
    x = log_axis(alt.X, table.n, "n").axis(values=[2**power for power in range(6, 21, 4)], labelExpr=SHORT_LENGTH)
    y = log_axis(alt.Y, table.speed_up, "our speed / PyTorch's", also=(1,))
    colour = alt.Color("rows:O").scale(scheme="viridis").legend(orient="top")
    points = alt.Chart().mark_point(filled=True, opacity=0.8).encode(x, y, colour)
    return panels(table, ["rows", "n", "k", "speed_up"], [reference_line(y=1), points], "kernel", size=(195, 220))


@finished_chart
def routers(table: pd.DataFrame) -> Any:
    """Each contestant's time on the shapes of expert routing.

    Takes `Landscape.routers`.
    """
    x = log_axis(alt.X, table.microseconds, "µs per call")
    y = alt.Y("workload:N", title="tokens x experts", sort=table.workload.unique().tolist()).axis(grid=True)
    whose = " : ".join(
        f"datum.label == {name!r} ? {f'{name} ({code})'!r}"
        for name, code in table[["contestant", "code"]].drop_duplicates().itertuples(index=False)
    )
    colour = theme.contestant_colour(table.contestant).legend(orient="top", columns=2, labelExpr=f"{whose} : ''")
    shown = ["workload", "contestant", "code", "microseconds"]
    points = alt.Chart(table[shown].round(2)).mark_point(filled=True, size=80, opacity=0.85)
    points = points.encode(x, y, colour, theme.contestant_shape(table.contestant), tooltip=tooltips(table, shown))
    return points.properties(width=470, height=alt.Step(24))


@finished_chart
def against_aten(table: pd.DataFrame) -> Any:
    """In how many rows each kernel's values and indices differ from aten's, by what a row's contenders hold.

    Takes `Findings.against_aten`.
    """
    table = table.melt(["kernel", "code", "holds", "rows"], ["values", "indices"], "part", "differing")
    table = table.assign(
        text=[f"{differing:,} of {rows:,}" for differing, rows in zip(table.differing, table.rows, strict=True)],
        name=table.kernel + " (" + table.code.str.partition(",")[0] + ")",
        part="Rows whose " + table.part + " differ from aten's",
    )
    colour = alt.when("datum.differing > 0").then(alt.value(_WRONG)).otherwise(alt.value(_RIGHT))
    cells = _labelled_cells(table, "holds", colour, ["name", "holds", "rows", "differing"], width=96)
    header = alt.Header(labelOrient="top", labelAnchor="middle", labelPadding=30)
    return cells.facet(row=alt.Row("part:N", sort="descending", header=header)).resolve_axis(x="independent")


@finished_chart
def faults(table: pd.DataFrame) -> Any:
    """Where each published kernel departs from a stable sort, on four kinds of hard input.

    Takes `Findings.headline`.
    """
    texts = {"passed": "right", "refused": "not run"}
    table = table.assign(
        text=[texts.get(cell.status) or _FAULT_NAMES.get(cell.kinds[0], cell.kinds[0]) for cell in table.itertuples()],
        name=table.kernel + "|" + table.code.str.partition(",")[0] + " code",
        kinds=table.kinds.map(", ".join),
    )
    table["name"] = table["name"].str.replace("|ours code", "|our code")
    statuses = {"passed": _RIGHT, "not promised": _ALLOWED, "failed": _WRONG, "refused": _NOT_RUN}
    colour = alt.Color("status:N", legend=None).scale(domain=[*statuses], range=[*statuses.values()])
    return _labelled_cells(table, "input", colour, ["kernel", "code", "input", "case", "kinds"], width=56, height=29)


def _labelled_cells(
    table: pd.DataFrame, across: str, colour: Any, shown: list[str], width: int, height: int = 24
) -> alt.LayerChart:
    """A row of cells for each `name`, with the column `text` in them. A `|` in a name starts a second line."""
    # A heading breaks at its second space, or at its only one.
    two_lines = "split(replace(datum.label, regexp('^(\\\\S+ \\\\S+|\\\\S+) '), '$1|'), '|')"
    heading = alt.Axis(orient="top", labelAngle=0, labelExpr=two_lines, labelBaseline="top", labelPadding=28)
    x = alt.X(f"{across}:N", title=None, sort=table[across].unique().tolist(), axis=heading)
    two_line_names = table["name"].str.contains("|", regex=False).any()
    names = alt.Axis(labelExpr="split(datum.label, '|')", labelLimit=260, labelOffset=-6 if two_line_names else 0)
    y = alt.Y("name:N", title=None, sort=table["name"].unique().tolist(), axis=names)
    cells = alt.Chart().encode(x, y, tooltip=tooltips(table, shown))
    layers = [cells.mark_rect(stroke="white").encode(color=colour), cells.mark_text(fontSize=11).encode(text="text:N")]
    return alt.LayerChart(data=table, layer=layers).properties(width=alt.Step(width), height=alt.Step(height))
