"""The parts that the studies' charts are built from: panels, heatmaps, axes and colours. Not for notebooks."""

import functools
from collections.abc import Callable
from typing import Any

import altair as alt
import pandas as pd

from topklab.charts.theme import GREY, themed

_LOG_TICKS = [step * 10**power for power in range(-2, 10) for step in (1, 2, 5)]


def finished_chart(draw: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a function that draws a table. The chart gets the common style, and an empty table gives None.

    The first line of the function's docstring becomes the chart's description, for those who cannot see it.
    """

    @functools.wraps(draw)
    def finished(table: pd.DataFrame, *arguments: Any) -> Any:
        if table.empty:
            return None
        return themed(draw(table, *arguments).properties(description=(draw.__doc__ or "").splitlines()[0]))

    return finished


def panels(
    table: pd.DataFrame,
    shown: list[str],
    layers: list[Any],
    column: str | None,
    row: str | None = None,
    size: Any = None,
) -> alt.FacetChart:
    """The layers, once for each value of `column` and `row`. Only the columns in use go into the notebook."""
    facets: dict[str, Any] = {
        name: kind(f"{field}:N", sort=sorted(table[field].unique(), key=lambda label: (len(label), label)))
        for name, kind, field in (("column", alt.Column, column), ("row", alt.Row, row))
        if field
    }
    data = table[[*shown, *filter(None, (column, row))]].round(4)
    hovered = [layer.encode(tooltip=shown) if _has_colour(layer) else layer for layer in layers]
    return alt.LayerChart(data=data, layer=hovered).properties(width=size[0], height=size[1]).facet(**facets)


def _has_colour(layer: alt.Chart) -> bool:
    return layer.encoding.color is not alt.Undefined


def heatmap(x: alt.X, y: alt.Y, colour: alt.Color) -> list[Any]:
    """The layers of a heatmap whose cells show the column `label`."""
    base = alt.Chart().encode(x, y)
    return [base.mark_rect(stroke="white").encode(colour), base.mark_text(fontSize=10).encode(text="label:N")]


def with_labels(table: pd.DataFrame, field: str) -> pd.DataFrame:
    """The table with a column `label`, which holds the ratios in `field` as text."""
    return table.assign(label=table[field].map(lambda ratio: f"{ratio:.2f}" if ratio < 10 else f"{ratio:.0f}"))


def lead_colour(field: str, title: str) -> alt.Color:
    """Blue is a lead and red a loss."""
    colours = ["#d6604d", "#f7f7f7", "#4393c3"]
    scale = alt.Scale(type="log", domain=[0.25, 1, 4], range=colours, interpolate="rgb", clamp=True)
    legend = alt.Legend(values=[0.25, 0.5, 1, 2, 4], format="~g", orient="top", gradientLength=240)
    return alt.Color(f"{field}:Q", scale=scale, legend=legend, title=title)


def named_colours(field: str, colours: dict[str, str]) -> alt.Color:
    return alt.Color(f"{field}:N", title=None).scale(domain=[*colours], range=[*colours.values()]).legend(orient="top")


def log_axis(channel: Any, values: pd.Series, title: str, exact: bool = False, also: Any = ()) -> Any:
    """A logarithmic axis over these values; if `exact`, with a tick at each."""
    least, most = min(values.min(), *also, values.max()) / 1.15, max(values.max(), *also, values.min()) * 1.15
    ticks = sorted(values.unique().tolist()) if exact else [tick for tick in _LOG_TICKS if least <= tick <= most]
    if not exact and len(ticks) > 9:
        ticks = [tick for tick in ticks if str(tick).strip("0.") == "1"]
    scaled = channel(f"{values.name}:Q", title=title).scale(type="log", domain=[float(least), float(most)], nice=False)
    return scaled.axis(values=ticks, format=",.9~g")


def cell_x(field: str) -> alt.X:
    return alt.X(f"{field}:O").axis(labelAngle=0)


def cell_y(field: str, form: str = "d") -> alt.Y:
    return alt.Y(f"{field}:O").axis(format=form, formatType="number")


def cell_size(width: int, height: int) -> tuple[alt.Step, alt.Step]:
    return alt.Step(width), alt.Step(height)


def once_per_panel() -> alt.Chart:
    """A layer that draws one mark in each panel, and not one for each of its rows."""
    return alt.Chart().transform_sample(1)


def reference_line(**at: float) -> alt.Chart:
    position: dict[str, Any] = {channel: alt.datum(value) for channel, value in at.items()}
    return once_per_panel().mark_rule(color=GREY).encode(**position)
