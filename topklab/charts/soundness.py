"""The soundness study's charts. Each takes a table from its `Reasoning` or its `Findings`."""

from typing import Any

import altair as alt
import pandas as pd

__all__ = ["against_aten", "claims", "fates", "matrix", "schedules"]

_GOOD, _MILD, _BAD, _NONE = "#d1e5f0", "#fee8b0", "#f4a582", "#f2f2f2"
_THREADS = ["#9ecae9", "#fdd08a", "#a8ddb5", "#e5b8d6"]
_SHORT = {
    "wrong_values": "value",
    "bad_indices": "index",
    "nan_order": "NaN",
    "nan_bits": "NaN bits",
    "zero_order": "zero",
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
            x=alt.X("step:O", title=None).axis(labelExpr="datum.value ? 'step ' + datum.value : 'start'", labelAngle=0),
            y=_names("slot", run),
        )
        colour = alt.Color("thread:N", title=None).scale(domain=threads, range=_THREADS).legend(orient="top")
        touched = cells.transform_filter("isValid(datum.thread)")
        layers = [
            cells.mark_rect(color=_NONE, stroke="white"),
            touched.mark_rect(stroke="white").encode(color=colour),
            cells.transform_filter("!isValid(datum.thread)").mark_text(color="#777").encode(text="key:Q"),
            touched.mark_text(dy=-7, fontSize=10).encode(text="action:N"),
            touched.mark_text(dy=7, fontSize=12, fontWeight="bold").encode(text="key:Q"),
        ]
        title = alt.Title(name.capitalize(), subtitle=[line for line in (rule, outcome) if line], anchor="start")
        panel = alt.LayerChart(data=run[["step", "slot", "key", "thread", "action"]], layer=layers, title=title)
        panels.append(panel.properties(width=alt.Step(60), height=alt.Step(32)))
    return _styled(alt.vconcat(*panels, spacing=24), "the slots after each step of a schedule")


def claims(table: pd.DataFrame) -> alt.LayerChart:
    """Which claims about keys z3 proves or refutes for each dtype, from `Reasoning.claims()`."""
    cells = alt.Chart().encode(x=_names("dtype", table, across=True), y=_names("claim", table), tooltip=list(table))
    colour = alt.Color("result:N", legend=None).scale(domain=["proved", "refuted"], range=[_GOOD, _BAD])
    return _styled(_grid(table, cells, colour, "result", 54), "claims about keys, by dtype")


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
        tooltip=["fate", "first", "last"],
    )
    return _styled(chart, "the fate of a loop with a narrow counter, by length")


def against_aten(table: pd.DataFrame) -> alt.FacetChart:
    """In how many rows deterministic radix differs from aten, from `Findings.aten`."""
    table = table.melt(["input", "rows", "n", "k"], ["values", "indices"], "part", "differ")
    table = table.assign(size="n=" + table.n.astype(str) + ", k=" + table.k.astype(str), part=table.part + " differ")
    table["text"] = (table.differ.astype(str) + " of " + table.rows.astype(str)).where(table.differ > 0, "none")
    cells = alt.Chart().encode(x=_names("size", table, across=True), y=_names("input", table))
    colour = alt.when("datum.differ > 0").then(alt.value(_BAD)).otherwise(alt.value(_GOOD))
    header = alt.Header(labelFontSize=13, labelFontWeight="bold")
    column = alt.Column("part:N", title=None, sort="descending", header=header)
    return _styled(_grid(table, cells, colour, "text", 100).facet(column=column), "rows that differ from aten's")


def matrix(table: pd.DataFrame) -> alt.LayerChart:
    """Every kernel against every hard input, from `Findings.matrix`. A cell names its gravest fault."""
    table = table.assign(
        text=table.kinds.map(lambda kinds: _SHORT.get(kinds[0], kinds[0]) if kinds else ""),
        kinds=table.kinds.map(", ".join),
    )
    cells = alt.Chart().encode(
        x=_names("input", table, across=True, angle=-45),
        y=_names("kernel", table),
        tooltip=["kernel", "input", "case", "status", "kinds"],
    )
    scale = alt.Scale(domain=["passed", "not promised", "failed", "refused"], range=[_GOOD, _MILD, _BAD, _NONE])
    colour = alt.Color("status:N", title=None, scale=scale).legend(orient="bottom")
    return _styled(_grid(table, cells, colour, "text", 32), "every kernel against every hard input")


def _grid(table: pd.DataFrame, cells: alt.Chart, colour: Any, text: str, width: int) -> alt.LayerChart:
    layers = [
        cells.mark_rect(stroke="white").encode(color=colour),
        cells.mark_text(fontSize=10).encode(text=f"{text}:N"),
    ]
    return alt.LayerChart(data=table, layer=layers).properties(width=alt.Step(width), height=alt.Step(21))


def _names(field: str, table: pd.DataFrame, across: bool = False, angle: int = 0) -> Any:
    """An axis of names, in the table's order."""
    axis = alt.Axis(orient="top", labelAngle=angle, labelAlign="left" if angle else "center") if across else alt.Axis()
    scale = alt.Scale(domain=table[field].unique().tolist())
    return (alt.X if across else alt.Y)(f"{field}:N", title=None, axis=axis, scale=scale)


def _styled(chart: Any, description: str) -> Any:
    chart = chart.properties(description=description).configure_view(stroke=None)
    return chart.configure_axis(ticks=False, domain=False, labelPadding=6, labelFontSize=11, labelLimit=320)
