"""The soundness study's charts. Each takes a table from its `Reasoning` or its `Findings`."""

from typing import Any

import altair as alt
import pandas as pd

from topklab.charts.panels import axis_width
from topklab.charts.theme import GREY, MAX_WIDTH, themed
from topklab.charts.tooltips import tooltips

__all__ = ["against_aten", "claims", "fates", "matrix", "schedules"]

_GOOD, _MILD, _BAD, _NONE = "#d1e5f0", "#fee8b0", "#f4a582", "#f2f2f2"
_THREADS = ["#9ecae9", "#fdd08a", "#a8ddb5", "#e5b8d6"]
_PANEL_GAP = 20  # in pixels
_SLANT_MARGIN = 30  # in pixels: how far the last of a row of slanted labels reaches past its cell
# A cell of the matrix has room for three characters. Its tooltip has the full names.
_SHORT = {
    "wrong_values": "val",
    "bad_indices": "idx",
    "nan_order": "NaN",
    "nan_bits": "bits",
    "zero_order": "±0",
    "tie_order": "tie",
    "run_to_run": "run",
}


def schedules(steps: pd.DataFrame) -> alt.VConcatChart:
    """Slots over time, a panel for each run. A coloured cell is the slot that a thread touched in that step."""
    steps = steps.assign(thread=steps.thread.map("thread {:.0f}".format, na_action="ignore"))
    threads = sorted(steps.thread.dropna().unique())
    panels = []
    for (name, rule, outcome), run in steps.groupby(["run", "rule", "outcome"], sort=False):
        cells = alt.Chart().encode(
            tooltip=tooltips(run, ["step", "slot", "key"]),
            x=alt.X("step:O", title=None).axis(labelExpr="datum.value ? 'step ' + datum.value : 'start'", labelAngle=0),
            y=_names("slot", run),
        )
        hover = tooltips(run, ["step", "slot", "thread", "action", "key"])
        colour = alt.Color("thread:N", title=None).scale(domain=threads, range=_THREADS).legend(orient="top")
        touched = cells.transform_filter("isValid(datum.thread)").encode(tooltip=hover)
        layers = [
            cells.mark_rect(color=_NONE, stroke="white"),
            touched.mark_rect(stroke="white").encode(color=colour),
            cells.transform_filter("!isValid(datum.thread)").mark_text(color=GREY).encode(text="key:Q"),
            touched.mark_text(dy=-7, fontSize=10).encode(text="action:N"),
            touched.mark_text(dy=7, fontSize=12, fontWeight="bold").encode(text="key:Q"),
        ]
        title = alt.Title(name.capitalize(), subtitle=[line for line in (rule, outcome) if line], anchor="start")
        panel = alt.LayerChart(data=run[["step", "slot", "key", "thread", "action"]], layer=layers, title=title)
        panels.append(panel.properties(width=_cell_width(60, run.step, run.slot), height=alt.Step(32)))
    return _styled(alt.vconcat(*panels, spacing=24), "the slots after each step of a schedule")


def claims(table: pd.DataFrame) -> alt.LayerChart:
    """Which claims about keys z3 proves or refutes for each dtype, from `Reasoning.claims()`."""
    x, y = _names("dtype", table, across=True), _names("claim", table)
    cells = alt.Chart().encode(x, y, tooltip=tooltips(table, table.columns))
    colour = alt.Color("result:N", legend=None).scale(domain=["proved", "refuted"], range=[_GOOD, _BAD])
    return _styled(
        _grid(table, cells, colour, "result", _cell_width(54, table.dtype, table.claim)), "claims about keys, by dtype"
    )


def fates(table: pd.DataFrame) -> alt.Chart:
    """At which lengths a loop with a narrow counter is right, reads twice or never ends, from `Reasoning.fates`."""
    bands = table.groupby((table.fate != table.fate.shift()).cumsum()).agg(
        fate=("fate", "first"), first=("n", "min"), last=("n", "max")
    )
    chart = alt.Chart(bands.assign(before=bands["first"] - 1), width=640, height=alt.Step(24)).mark_bar()
    chart = chart.encode(
        x=alt.X("before:Q", title="n").scale(nice=False).axis(values=[0, *bands["last"].tolist()], grid=True),
        x2="last:Q",
        y=_names("fate", bands),
        color=alt.Color("fate:N", legend=None).scale(
            domain=["right", "reads twice", "never ends"], range=["#92c5de", "#fdc863", "#d6604d"]
        ),
        tooltip=tooltips(bands, ["fate", "first", "last"]),
    )
    return _styled(chart, "the fate of a loop with a narrow counter, by length")


def against_aten(table: pd.DataFrame) -> alt.FacetChart:
    """In how many rows our `radix_deterministic` differs from aten, from `Findings.aten`."""
    table = table.melt(["input", "rows", "n", "k"], ["values", "indices"], "part", "differ")
    table = table.assign(size="n=" + table.n.astype(str) + ", k=" + table.k.astype(str), part=table.part + " differ")
    table["text"] = (table.differ.astype(str) + " of " + table.rows.astype(str)).where(table.differ > 0, "none")
    x, y = _names("size", table, across=True), _names("input", table)
    cells = alt.Chart().encode(x, y, tooltip=tooltips(table, ["input", "n", "k", "rows", "part", "differ"]))
    colour = alt.when("datum.differ > 0").then(alt.value(_BAD)).otherwise(alt.value(_GOOD))
    header = alt.Header(labelFontSize=13, labelFontWeight="bold")
    column = alt.Column("part:N", title=None, sort="descending", header=header)
    width = _cell_width(100, table.part + table["size"], table.input, MAX_WIDTH - _PANEL_GAP)
    chart = _grid(table, cells, colour, "text", width).facet(column=column)
    return _styled(chart.properties(title="Measured on our radix_deterministic"), "rows that differ from aten's")


def matrix(table: pd.DataFrame) -> alt.LayerChart:
    """Every kernel against every hard input, from `Findings.matrix`. A cell names its gravest fault."""
    table = table.assign(
        text=table.kinds.map(lambda kinds: _SHORT.get(kinds[0], kinds[0]) if kinds else ""),
        kinds=table.kinds.map(", ".join),
        kernel=table.kernel.where(table.code.str.startswith("ours"), table.kernel + " *"),
    )
    cells = alt.Chart().encode(
        x=_names("input", table, across=True, angle=-45),
        y=_names("kernel", table),
        tooltip=tooltips(table, ["kernel", "code", "input", "case", "status", "kinds"]),
    )
    scale = alt.Scale(domain=["passed", "not promised", "failed", "refused"], range=[_GOOD, _MILD, _BAD, _NONE])
    colour = alt.Color("status:N", title=None, scale=scale).legend(orient="bottom")
    width = _cell_width(32, table.input, table.kernel, MAX_WIDTH - _SLANT_MARGIN)
    key = "val: wrong values. idx: bad indices. NaN, ±0, tie: their order. bits: a NaN's bits. run: runs differ."
    title = alt.Title(
        [key, "* marks its authors' own code. The other kernels are ours."],
        orient="bottom",
        fontSize=11,
        fontWeight="normal",
    )
    grid = _grid(table, cells, colour, "text", width).properties(title=title)
    return _styled(grid, "every kernel against every hard input")


def _cell_width(wanted: int, across: pd.Series, down: pd.Series, room: int = MAX_WIDTH) -> alt.Step:
    """`wanted`, or less if that many pixels for each name in `across` do not fit beside the labels `down`."""
    return alt.Step(min(wanted, (room - axis_width(down)) // across.nunique()))


def _grid(table: pd.DataFrame, cells: alt.Chart, colour: Any, text: str, width: alt.Step) -> alt.LayerChart:
    layers = [
        cells.mark_rect(stroke="white").encode(color=colour),
        cells.mark_text(fontSize=10).encode(text=f"{text}:N"),
    ]
    return alt.LayerChart(data=table, layer=layers).properties(width=width, height=alt.Step(21))


def _names(field: str, table: pd.DataFrame, across: bool = False, angle: int = 0) -> Any:
    """An axis of names, in the table's order."""
    axis = alt.Axis(orient="top", labelAngle=angle, labelAlign="left" if angle else "center") if across else alt.Axis()
    scale = alt.Scale(domain=table[field].unique().tolist())
    return (alt.X if across else alt.Y)(f"{field}:N", title=None, axis=axis, scale=scale)


def _styled(chart: Any, description: str) -> Any:
    return themed(chart.properties(description=description).configure_axis(ticks=False, domain=False, labelPadding=6))
