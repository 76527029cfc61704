"""The datacenter study's charts. Each gives None for an empty table."""

from typing import Any

import altair as alt
import pandas as pd

from topklab.charts.panels import (
    cell_size,
    cell_x,
    cell_y,
    finished_chart,
    heatmap,
    lead_colour,
    log_axis,
    named_colours,
    panels,
    reference_line,
    with_labels,
)
from topklab.charts.theme import BLUE, GREEN, GREY, ORANGE, PINK, RED, SKY, contestant_colour, contestant_shape

__all__ = ["atomics", "changes", "speed_by_distribution", "speed_by_length", "times"]

_BESIDE_THE_CASCADE = ("cub_keys", "atomic", "topklab", "floor")


@finished_chart
def changes(table: pd.DataFrame) -> Any:
    """The cascade's change in time against CUB over k, by GPU.

    Takes `Datacenter.changes`.
    """
    y = alt.Y("change:Q", title="time against CUB (below 0 is a gain)").axis(format="+.0%")
    colour = named_colours("gpu", dict(zip(table.gpu.unique(), (GREY, BLUE, RED, GREEN, PINK), strict=False)))
    lines = alt.Chart().mark_line(point=True).encode(log_axis(alt.X, table.k, "k", exact=True), y, colour)
    return panels(table, ["gpu", "k", "change"], [reference_line(y=0), lines], "dtype", size=(320, 260))


@finished_chart
def times(table: pd.DataFrame) -> Any:
    """Each kernel's median time, with a bar over the middle half of its samples.

    Takes `Datacenter.table`.
    """
    table = table[table.is_subject | table.contestant.isin(_BESIDE_THE_CASCADE)]
    base = alt.Chart().encode(
        log_axis(alt.X, table.k, "k", exact=True),
        log_axis(alt.Y, table.microseconds, "microseconds"),
        contestant_colour(table.contestant),
    )
    dashes = alt.when(alt.datum.contestant == "floor").then(alt.value([4, 3])).otherwise(alt.value([1, 0]))
    bars = base.mark_rule(strokeWidth=3).encode(y="low:Q", y2="high:Q")
    marks = base.mark_point(filled=True, size=50, opacity=1).encode(contestant_shape(table.contestant))
    layers = [base.mark_line(strokeWidth=1.5).encode(strokeDash=dashes), bars, marks]
    return panels(table, ["contestant", "k", "microseconds", "low", "high"], layers, "dtype", "gpu", (320, 240))


@finished_chart
def speed_by_length(table: pd.DataFrame) -> Any:
    """The cascade's speed over CUB's, by length and k.

    Takes `Datacenter.lengths`.
    """
    layers = heatmap(cell_x("k"), cell_y("n", ",d"), lead_colour("speed", "the cascade's speed / CUB's"))
    table = with_labels(table[table.is_subject], "speed")
    return panels(table, ["n", "k", "speed", "microseconds", "label"], layers, "dtype", "gpu", cell_size(46, 22))


@finished_chart
def speed_by_distribution(table: pd.DataFrame) -> Any:
    """Each kernel's speed over CUB's, by distribution.

    Takes `Datacenter.distributions`.
    """
    table = with_labels(table[~table.contestant.isin(["floor", "cub_keys"])], "speed")
    table = table.assign(label=table.label.where(table.status == "ok", table.status), k="k=" + table.k.astype(str))
    x = alt.X("distribution:N", sort=[*table.distribution.unique()], title=None).axis(labelAngle=-30)
    layers = heatmap(x, alt.Y("contestant:N", title=None), lead_colour("speed", "speed / CUB's on the same values"))
    shown = ["contestant", "distribution", "speed", "microseconds", "label"]
    return panels(table, shown, layers, "k", "gpu", cell_size(46, 22))


@finished_chart
def atomics(table: pd.DataFrame) -> Any:
    """The cascade's time against its atomics on shared memory.

    Takes `Datacenter.counted`.
    """
    table = table.assign(millions=table.shared_atomics / 1e6)
    palette = (BLUE, RED, GREEN, ORANGE, PINK, SKY, "black")
    dots = alt.Chart().mark_point(filled=True, size=60, opacity=0.8)
    dots = dots.encode(
        log_axis(alt.X, table.millions, "atomics on shared memory, millions"),
        log_axis(alt.Y, table.microseconds, "microseconds"),
        named_colours("distribution", dict(zip(table.distribution.unique(), palette, strict=False))),
    )
    cub = alt.Chart().transform_filter(alt.datum.distribution == "normal").encode(y="median(cub):Q")
    name = cub.mark_text(text="CUB, normal data", align="right", x="width", dy=-8, color=GREY)
    layers = [cub.mark_rule(strokeDash=[4, 3], color=GREY), name, dots]
    return panels(table, ["distribution", "k", "millions", "microseconds", "cub"], layers, "dtype", "gpu", (320, 240))
