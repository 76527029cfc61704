"""The datacenter study's charts of the cascade's gain over CUB. Each gives None for an empty table."""

from typing import Any

import altair as alt
import pandas as pd

from topklab.charts.panels import finished_chart, log_axis, named_colours, panels, reference_line
from topklab.charts.theme import BLUE, GREEN, GREY, LEAD_HEIGHT, LEAD_WIDTH, PINK, RED, look_of

__all__ = ["gain", "ladder"]

_GPU_COLOURS = (GREY, BLUE, RED, GREEN, PINK)  # The proposal's own GPU comes first.
_DASHES = {"float32": [1, 0], "float64": [5, 3]}


@finished_chart
def gain(table: pd.DataFrame) -> Any:
    """The cascade's time against CUB's over k, as the proposal gives it and as measured on each GPU.

    Takes `Datacenter.changes`.
    """
    colours = named_colours("gpu", dict(zip(table.gpu.unique(), _GPU_COLOURS, strict=False)))
    tooltip = [
        alt.Tooltip("gpu:N", title="GPU"),
        "dtype:N",
        "k:Q",
        alt.Tooltip("change:Q", title="time against CUB", format="+.1%"),
    ]
    base = alt.Chart().encode(
        log_axis(alt.X, table.k, "k", exact=True).axis(values=_powers_of_two(table.k)),
        alt.Y("change:Q", title="time against CUB").axis(format="+.0%", tickCount=5),
        colours,
    )
    dashes = alt.StrokeDash("dtype:N", title=None).scale(domain=[*_DASHES], range=[*_DASHES.values()])
    lines = base.mark_line().encode(dashes.legend(orient="top-left", symbolStrokeColor=GREY))
    points = base.mark_point(filled=True, opacity=1).encode(tooltip=tooltip)
    data = table[["gpu", "dtype", "k", "change"]].round(4)
    return alt.layer(reference_line(y=0), lines, points, data=data).properties(width=LEAD_WIDTH, height=LEAD_HEIGHT)


@finished_chart
def ladder(table: pd.DataFrame) -> Any:
    """The time of each form of the cascade over k, beside CUB's and that of one read.

    Takes `Datacenter.ladder.table`.
    """
    table = table[table.role.isin(["values_only", "floor"])]
    names = table.sort_values("rung").drop_duplicates("kernel")
    looks = [look_of(name) for name in names.contestant]
    legend = alt.Legend(orient="top", columns=4)
    colour = alt.Color("kernel:N", title=None, legend=legend)
    shape = alt.Shape("kernel:N", title=None, legend=legend)
    base = alt.Chart().encode(
        log_axis(alt.X, table.k, "k", exact=True).axis(values=_powers_of_two(table.k)),
        log_axis(alt.Y, table.microseconds, "microseconds"),
        colour.scale(domain=[*names.kernel], range=[look.colour for look in looks]),
    )
    marks = base.mark_point(filled=True, size=45, opacity=1)
    marks = marks.encode(shape.scale(domain=[*names.kernel], range=[look.shape for look in looks]))
    layers = [base.mark_line(strokeWidth=1.5), marks]
    return panels(table, ["kernel", "k", "microseconds", "change"], layers, "dtype", "gpu", (300, 240))


def _powers_of_two(ks: pd.Series) -> list[int]:
    """The ticks of an axis of k. A tick at every k that ran would crowd it, unless none is a power of two."""
    every = sorted(ks.unique().tolist())
    return [k for k in every if k.bit_count() == 1] or every
