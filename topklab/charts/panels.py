"""The parts that the studies' charts are built from: panels, heatmaps, axes and colours. Not for notebooks."""

import functools
from collections.abc import Callable
from typing import Any

import altair as alt
import pandas as pd

from topklab.charts.theme import GREY, MAX_WIDTH, themed
from topklab.charts.tooltips import tooltips

_LOG_TICKS = [step * 10**power for power in range(-2, 10) for step in (1, 2, 5)]
_MAX_LOG_TICKS = 9  # with more, only the powers of ten are labelled

# All sizes are in pixels. Only a browser can measure text, so the layout estimates it from its length.
_LABEL_CHARACTER, _CELL_CHARACTER = 6.2, 5.4  # the width of a character on an axis, and the mean in a heatmap's cell
_NARROW_CHARACTERS = "[ .,'fijlrt]"  # these take half of that
_AXIS_MARGIN = 20  # beside an axis's labels: its ticks, and the chart's padding on both sides
_AXIS_TITLE = 18
_NUMBER_AXIS = 76  # a vertical axis of numbers, with all of that
_ROW_HEADER = 28  # the upright name of a row of panels
_PANEL_GAP = 20
_MIN_PLOT_WIDTH = 190  # panels that would be narrower are set on several lines
_MIN_CELL_WIDTH = 26

# An axis label that spells 131072 as 128K and 1048576 as 1M. In full they would run into their neighbours.
SHORT_LENGTH = (
    "datum.value >= 1048576 && datum.value % 1048576 == 0 ? datum.value / 1048576 + 'M' : "
    "datum.value >= 4096 && datum.value % 1024 == 0 ? datum.value / 1024 + 'K' : datum.value"
)

# A diverging scale is palest near 1, which is where the losses that matter lie. So this one is already clearly red at
# a loss of 3%, the least that counts as more than noise, and clearly blue at such a lead.
_LEAD_COLOURS = {0.25: "#d6604d", 0.8: "#ef9272", 0.97: "#f9c3a9", 1: "#f7f7f7", 1.03: "#d5e7f2", 4: "#4f9bc8"}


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
    """The layers, once for each value of `column` and `row`, with the columns `shown` in their tooltips.

    `size` is a panel's width and height, or its `cell_size`. Where the chart would exceed MAX_WIDTH, the panels get
    narrower, or are set on several lines. Only the columns in use go into the notebook.
    """
    data = table[[*dict.fromkeys([*shown, *filter(None, (column, row))])]].round(4)
    hovered = [layer.encode(tooltip=tooltips(data, shown)) if _shows_data(layer) else layer for layer in layers]
    count = data[column].nunique() if column else 1
    across, width = _fit(data, layers, size[0], count, MAX_WIDTH - _ROW_HEADER * bool(row))
    facets: dict[str, Any]
    if across < count:
        data = data.assign(panel=data[row] + ", " + data[column] if row else data[column])
        facets = {"facet": alt.Facet("panel:N", sort=_in_natural_order(data.panel)), "columns": across}
    else:
        sides = (("column", alt.Column, column), ("row", alt.Row, row))
        facets = {side: kind(f"{field}:N", sort=_in_natural_order(data[field])) for side, kind, field in sides if field}
    panel = alt.LayerChart(data=data, layer=hovered).properties(width=width, height=size[1])
    return panel.facet(spacing=_PANEL_GAP, **facets)


def _in_natural_order(labels: pd.Series) -> list[str]:
    """Shorter labels come first, so that k=8 comes before k=64."""
    return sorted(labels.unique(), key=lambda label: (len(label), label))


def _shows_data(layer: alt.Chart) -> bool:
    """Whether it draws marks or the numbers on them. Text covers the mark below it, so it needs the tooltip too."""
    if layer.encoding is alt.Undefined or layer.encoding.tooltip is not alt.Undefined:
        return False
    return layer.encoding.color is not alt.Undefined or layer.encoding.text is not alt.Undefined


def _fit(data: pd.DataFrame, layers: list[Any], wanted: Any, count: int, room: float) -> tuple[int, Any]:
    """How many of `count` panels fit side by side, and the width that each then gets: `wanted`, or less."""
    names_down = _names_on(data, layers, "y")
    room -= _NUMBER_AXIS if names_down is None else axis_width(names_down) + _AXIS_TITLE
    if isinstance(wanted, alt.Step):
        names_across = _names_on(data, layers, "x")
        cells = 1 if names_across is None else names_across.nunique()
        longest = data.label.str.split("\n").explode().str.len().max() if "label" in data else 0
        widest, narrowest = cells * wanted.step, cells * max(_MIN_CELL_WIDTH, _CELL_CHARACTER * longest + 4)
    else:
        widest, narrowest = wanted, _MIN_PLOT_WIDTH
    across = max(1, min(count, int((room + _PANEL_GAP) // (min(widest, narrowest) + _PANEL_GAP))))
    width = min(widest, (room + _PANEL_GAP) / across - _PANEL_GAP)
    return across, alt.Step(int(width // cells)) if isinstance(wanted, alt.Step) else int(width)


def _names_on(data: pd.DataFrame, layers: list[Any], channel: str) -> pd.Series | None:
    """The column that the layers spell out along the axis "x" or "y", or None for an axis of numbers."""
    for layer in filter(lambda layer: layer.encoding is not alt.Undefined, layers):
        field, _, kind = str(getattr(layer.encoding[channel], "shorthand", "")).rpartition(":")
        if kind in ("N", "O") and field in data:
            return data[field]
    return None


def axis_width(names: pd.Series) -> int:
    """About how wide a vertical axis with these labels is, if it has no title."""
    labels = names.map("{:,}".format) if pd.api.types.is_numeric_dtype(names) else names
    characters = labels.str.len() - labels.str.count(_NARROW_CHARACTERS) / 2
    return int(_AXIS_MARGIN + _LABEL_CHARACTER * characters.max())


def heatmap(x: alt.X, y: alt.Y, colour: alt.Color) -> list[Any]:
    """The layers of a heatmap whose cells show the column `label`, which may have two lines."""
    base = alt.Chart().encode(x, y)
    # Vega centres only the first line of a text, so one of two lines is raised by half a line.
    raised = alt.ExprRef("indexof(datum.label, '\\n') < 0 ? 0 : -6")
    labels = base.mark_text(fontSize=10, lineBreak="\n", dy=raised).encode(text="label:N")
    return [base.mark_rect(stroke="white").encode(colour), labels]


def with_labels(table: pd.DataFrame, field: str) -> pd.DataFrame:
    """The table with a column `label`, which holds the ratios in `field` as text."""
    return table.assign(label=table[field].map(lambda ratio: f"{ratio:.2f}" if ratio < 10 else f"{ratio:.0f}"))


def lead_colour(field: str, title: str) -> alt.Color:
    """Blue is a lead and red a loss."""
    scale = alt.Scale(
        type="log", domain=[*_LEAD_COLOURS], range=[*_LEAD_COLOURS.values()], interpolate="rgb", clamp=True
    )
    legend = alt.Legend(values=[0.25, 0.5, 1, 2, 4], format="~g", orient="top", gradientLength=240)
    return alt.Color(f"{field}:Q", scale=scale, legend=legend, title=title)


def named_colours(field: str, colours: dict[str, str]) -> alt.Color:
    return alt.Color(f"{field}:N", title=None).scale(domain=[*colours], range=[*colours.values()]).legend(orient="top")


def log_axis(channel: Any, values: pd.Series, title: str, exact: bool = False, also: Any = ()) -> Any:
    """A logarithmic axis over these values; if `exact`, with a tick at each."""
    least, most = min(values.min(), *also, values.max()) / 1.15, max(values.max(), *also, values.min()) * 1.15
    ticks = sorted(values.unique().tolist()) if exact else [tick for tick in _LOG_TICKS if least <= tick <= most]
    if not exact and len(ticks) > _MAX_LOG_TICKS:
        ticks = [tick for tick in ticks if str(tick).strip("0.") == "1"]
    scaled = channel(f"{values.name}:Q", title=title).scale(type="log", domain=[float(least), float(most)], nice=False)
    return scaled.axis(values=ticks, format=",.9~g", labelOverlap="greedy", labelSeparation=3, labelFlush=False)


def cell_x(field: str) -> alt.X:
    """A heatmap's horizontal axis over a column of whole numbers."""
    return alt.X(f"{field}:O").axis(labelAngle=0, labelExpr=SHORT_LENGTH)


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
