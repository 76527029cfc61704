"""The landscape study's charts. Each gives None for an empty table."""

from typing import Any

import altair as alt
import pandas as pd

from topklab.charts.panels import (
    SHORT_LENGTH,
    cell_size,
    cell_x,
    cell_y,
    finished_chart,
    heatmap,
    lead_colour,
    log_axis,
    named_colours,
    once_per_panel,
    panels,
    reference_line,
    with_labels,
)

__all__ = ["determinism", "gate", "leads", "shares", "winners"]

_CODE_COLOURS = {"topklab's engine": "#bcdcf0", "our version of a design": "#f6d68f", "its authors' code": "#a8dfcd"}
# A name without one of these is that of a peer, which runs as its authors' code.
_ROLE_MARKS = {"engine": " (ours)", "variant": " (ours)", "inexact": " (inexact)"}


@finished_chart
def winners(table: pd.DataFrame) -> Any:
    """The fastest contestant of each cell, and its share of the floor's speed.

    Takes `Landscape.winners`.
    """
    table = table.assign(label=table.contestant + table.share.map("\n{:.0%}".format), k="k=" + table.k.astype(str))
    colour = named_colours("code", _CODE_COLOURS)
    layers = heatmap(cell_x("n"), cell_y("rows"), colour)
    return panels(
        table,
        ["contestant", "code", "rows", "n", "microseconds", "share", "label"],
        layers,
        None,
        "k",
        cell_size(136, 30),
    )


@finished_chart
def leads(table: pd.DataFrame) -> Any:
    """The engine's speed over that of its best rival in each cell.

    Takes `Landscape.duels`.
    """
    table = with_labels(table, "lead")
    rivals = _marked(table.contestant_rival, table.role_rival)
    table = table.assign(label=table.label + "x\n" + rivals, k="k=" + table.k.astype(str))
    layers = heatmap(cell_x("n"), cell_y("rows"), lead_colour("lead", "the engine's speed / the best other's"))
    return panels(
        table, ["rows", "n", "microseconds", "contestant_rival", "lead", "label"], layers, None, "k", cell_size(136, 30)
    )


@finished_chart
def shares(table: pd.DataFrame) -> Any:
    """Every contestant's speed as a percentage of the floor's.

    Takes `Landscape.grid`.
    """
    table = table.assign(contestant=_marked(table.contestant, table.role))
    order = table.groupby("contestant").share.mean().sort_values(ascending=False).index
    labels = table.share.map(lambda share: f"{100 * share:.0f}" if share >= 0.01 else "<1")
    shapes = table.rows.astype(str) + "x" + table.n.astype(str)
    table = table.assign(label=labels, k="k=" + table.k.astype(str), size=shapes).sort_values(["rows", "n"])
    colour = alt.Color("share:Q", title="speed / the floor's").scale(domain=[0, 1], range=["#f7f7f7", "#4393c3"])
    colour = colour.legend(orient="top", format=".0%")
    x = alt.X("size:N", title="rows x n").scale(domain=[*table["size"].unique()]).axis(labelAngle=-45)
    layers = heatmap(x, alt.Y("contestant:N", title=None).scale(domain=[*order]), colour)
    shown = ["contestant", "size", "share", "microseconds", "label"]
    return panels(table, shown, layers, None, "k", cell_size(36, 16))


@finished_chart
def gate(table: pd.DataFrame) -> Any:
    """The CuTe DSL kernels' speed over torch's. Cells that the published gate admits are framed.

    Takes `Landscape.gate`.
    """
    table = with_labels(table, "over_torch").assign(rows="rows=" + table.rows.astype(str))
    table = table.assign(label=table.label.where(table.kernel != "register", table.label + "*"))
    x, y = cell_x("n"), cell_y("k")
    frames = alt.Chart().mark_rect(filled=False, stroke="black", strokeWidth=1.5).encode(x, y)
    title = "speed / aten's (framed: inside the gate; * register, else radix)"
    layers = [*heatmap(x, y, lead_colour("over_torch", title)), frames.transform_filter(alt.datum.admitted)]
    shown = ["n", "k", "contestant", "over_torch", "admitted", "label"]
    return panels(table, shown, layers, "rows", size=cell_size(48, 22)).properties(title=_whose(table))


@finished_chart
def determinism(table: pd.DataFrame, claimed: tuple[float, float]) -> Any:
    """The deterministic radix kernel's extra time, against the claimed band.

    Takes `Landscape.determinism`, and `CLAIMED_COST`.
    """
    table = table.assign(rows="rows=" + table.rows.astype(str))
    y = alt.Y("cost:Q", title="extra time (grey: as claimed)").axis(format="+.0%")
    colour = alt.Color("k:O").scale(scheme="viridis").legend(orient="top")
    x = log_axis(alt.X, table.n, "n").axis(
        values=sorted(table.n.unique().tolist()), labelExpr=SHORT_LENGTH, labelFlush=False
    )
    lines = alt.Chart().mark_line(point=True).encode(x, y, colour)
    band = once_per_panel().mark_rect(color="#e4e4e4").encode(y=alt.datum(claimed[0]), y2=alt.datum(claimed[1]))
    chart = panels(table, ["n", "k", "cost"], [band, reference_line(y=0), lines], "rows", size=(230, 200))
    return chart.properties(title=_whose(table))


def _marked(names: pd.Series, roles: pd.Series) -> pd.Series:
    return names + roles.map(lambda role: _ROLE_MARKS.get(role, ""))


def _whose(table: pd.DataFrame) -> str:
    return f"Measured on {table.code.iloc[0]}"
