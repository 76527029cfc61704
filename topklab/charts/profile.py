"""A profile's phases as bars, and its blocks over the SMs as a timeline."""

import itertools
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import altair as alt
import numpy as np
import pandas as pd

from topklab.charts import theme
from topklab.charts.renderer import VEGA_LITE as VEGA_LITE
from topklab.charts.theme import themed

__all__ = ["Text", "phases_chart", "timeline_chart", "whole_chart"]

_WIDTH = 620  # of a panel, in pixels: with its axis, a chart then stays within the theme's MAX_WIDTH
_SPACING = 14  # between panels
_TEXT_COLUMNS = 116  # as many characters as fit that width
_COLOURS = (
    *(theme.BLUE, theme.ORANGE, theme.GREEN, theme.RED, theme.SKY, theme.PINK, theme.PURPLE),
    *(theme.OLIVE, theme.BROWN, theme.TEAL, theme.WINE, theme.INK),
)
# These two phases are no work of the algorithm's, so they are grey, and the colours go to the others.
_GREYS = {"start": theme.SILVER, "outside blocks": "#d4d7db"}
_MIN_LABELLED_SHARE = 0.07  # of the longest bar. A narrower part has no room for its number.

# A notebook stores every rectangle, and a lane must be high enough to see. So a timeline draws only some of the SMs.
_MAX_RECTANGLES, _MAX_LANES = 1200, 66
_TIMELINE_HEIGHT, _MAX_LANE_HEIGHT, _ACTIVITY_HEIGHT = 200, 14, 70
_MOMENTS = 100  # at which the running blocks are counted


class Text(NamedTuple):
    """The words of a whole chart."""

    title: str
    verdict: str
    captions: Mapping[str, Sequence[str]]  # by variant, what stands above its timeline
    notes: Sequence[str]  # at the foot


def phases_chart(title: str, sentences: Sequence[str], phases: pd.DataFrame) -> Any:
    """A bar for each variant, divided into its phases."""
    return _finished([_bars(phases)], title, sentences)


def timeline_chart(title: str, phases: pd.DataFrame, blocks: pd.DataFrame, launches: pd.DataFrame) -> Any:
    """For each variant, how many blocks are in each phase over time, and below that the blocks on their SMs."""
    return _finished(_timelines(phases, blocks, launches, {}), title, [])


def whole_chart(text: Text, phases: pd.DataFrame, blocks: pd.DataFrame, launches: pd.DataFrame) -> Any:
    """The phases, and below them the timelines."""
    panels = [_bars(phases), *_timelines(phases, blocks, launches, text.captions)]
    if text.notes:
        foot = alt.Title(_wrapped(text.notes), orient="bottom", fontSize=11, fontWeight="normal", offset=12)
        panels = [alt.vconcat(*panels, spacing=_SPACING, title=foot)]
    return _finished(panels, text.title, [text.verdict])


def _wrapped(paragraphs: Sequence[str]) -> list[str]:
    return [line for paragraph in paragraphs for line in textwrap.wrap(paragraph, _TEXT_COLUMNS)]


def _finished(panels: Sequence[Any], title: str, sentences: Sequence[str]) -> Any:
    heading = alt.Title(title, subtitle=_wrapped(sentences), fontSize=14, offset=12)
    chart = alt.vconcat(*panels, spacing=_SPACING, title=heading, description=title)
    return themed(chart.configure_axis(grid=False))


def _colour(phases: pd.DataFrame) -> alt.Color:
    """A phase has the same colour in every panel. Past twelve phases the colours repeat."""
    names = sorted(dict.fromkeys(phases.phase), key=lambda name: name == "outside blocks")
    spare = itertools.cycle(_COLOURS)
    scale = alt.Scale(domain=names, range=[_GREYS.get(name) or next(spare) for name in names])
    legend = alt.Legend(orient="top", columns=5, labelLimit=120, symbolType="square")
    return alt.Color("phase:N", title=None, scale=scale, legend=legend)


def _bars(phases: pd.DataFrame) -> Any:
    ends = phases.groupby("variant").microseconds.cumsum()
    table = phases[["variant", "kernel", "phase", "microseconds", "share"]].assign(
        start=ends - phases.microseconds, end=ends, middle=ends - phases.microseconds / 2
    )
    y = alt.Y("variant:N", sort=list(dict.fromkeys(phases.variant)), title=None)
    y = y.axis(ticks=False, domain=False, labelLimit=110)
    tooltip = [
        "kernel:N",
        "phase:N",
        alt.Tooltip("microseconds:Q", title="µs", format=",.2f"),
        alt.Tooltip("share:Q", title="share of the call", format=".0%"),
    ]
    x = alt.X("start:Q", title="microseconds of one call, with timers where a kernel has them").scale(nice=False)
    bars = alt.Chart(table.round(3)).mark_bar(stroke=theme.PAPER, strokeWidth=0.5, height=18)
    labelled = table[table.microseconds >= _MIN_LABELLED_SHARE * ends.max()].round(3)
    numbers = alt.Chart(labelled).mark_text(fontSize=11, dy=-15)
    layers = bars.encode(x=x, x2="end:Q", y=y, color=_colour(phases), tooltip=tooltip) + numbers.encode(
        x="middle:Q", y=y, text=alt.Text("microseconds:Q", format=",.1f")
    )
    return layers.properties(width=_WIDTH, height=alt.Step(40))


def _timelines(
    phases: pd.DataFrame, blocks: pd.DataFrame, launches: pd.DataFrame, captions: Mapping[str, Sequence[str]]
) -> list[Any]:
    """Each variant has a time axis of its own, or a fast one would be a sliver beside a slow one."""
    panels = []
    for variant, own_launches in launches.groupby("variant", sort=False):
        own_blocks = blocks[blocks.variant == variant]
        scale = alt.Scale(domain=[0, float(own_launches.end.max())], nice=False)
        x = alt.X("start:Q", title="microseconds", scale=scale)
        lines = _wrapped(captions.get(variant, ()))
        heading = alt.Title(f"{variant}: one call", subtitle=lines, fontSize=12, subtitleFontSize=11)
        if own_blocks.empty:
            panels.append(_launch_bars(own_launches, x, _colour(phases)).properties(title=heading))
        else:
            panels.append(_activity(own_blocks, x, _colour(phases)).properties(title=heading))
            panels.append(_blocks_on_sms(own_blocks, x, _colour(phases)))
    return panels


def _launch_bars(launches: pd.DataFrame, x: alt.X, colour: alt.Color) -> Any:
    table = launches[["start", "end"]].assign(phase=launches.kernel, microseconds=launches.end - launches.start)
    tooltip = [alt.Tooltip("phase:N", title="kernel"), alt.Tooltip("microseconds:Q", title="µs", format=",.2f")]
    bars = alt.Chart(table.round(3)).mark_bar().encode(x=x, x2="end:Q", color=colour, tooltip=tooltip)
    return bars.properties(width=_WIDTH, height=22)


def _activity(blocks: pd.DataFrame, x: alt.X, colour: alt.Color) -> Any:
    """Waves show as humps, and stragglers as a thin tail."""
    moments = np.linspace(0, blocks.end.max(), _MOMENTS)
    # The areas are stacked here, because JupyterLab's Vega-Lite lets areas that have an order overlap instead.
    frames = []
    top = np.zeros(_MOMENTS, dtype=int)
    for phase, segments in blocks.groupby("phase", sort=False):
        begun = np.searchsorted(np.sort(segments.start), moments, side="right")
        over = np.searchsorted(np.sort(segments.end), moments, side="right")
        bottom = top
        top = bottom + begun - over
        columns = {"start": moments.round(3), "blocks": begun - over, "bottom": bottom, "top": top, "phase": phase}
        frames.append(pd.DataFrame(columns))
    y = alt.Y("top:Q", title="timed blocks", stack=None).scale(nice=False)
    y = y.axis(values=[0, int(top.max())], format=",d")
    areas = alt.Chart(pd.concat(frames)).mark_area(interpolate="step")
    tooltip = ["phase:N", alt.Tooltip("blocks:Q", format=",d")]
    areas = areas.encode(x=x.axis(None), y=y, y2="bottom:Q", color=colour, tooltip=tooltip)
    return areas.properties(width=_WIDTH, height=_ACTIVITY_HEIGHT)


def _blocks_on_sms(blocks: pd.DataFrame, x: alt.X, colour: alt.Color) -> Any:
    lanes = int(blocks.lane.max()) + 1
    shown = _shown_sms(blocks, lanes)
    table = blocks[blocks.sm.isin(shown)]
    if len(table) > 2 * _MAX_RECTANGLES:  # Even one SM has too many, so neighbours in a lane are thinned out.
        table = table.iloc[:: len(table) // _MAX_RECTANGLES]
    table = table[["block", "sm", "lane", "phase", "start", "end"]].round(3)
    tooltip = [
        alt.Tooltip("block:Q", format="d"),
        alt.Tooltip("sm:O", title="SM"),
        "phase:N",
        alt.Tooltip("start:Q", title="from, µs", format=",.2f"),
        alt.Tooltip("end:Q", title="to, µs", format=",.2f"),
    ]
    busy = blocks.sm.nunique()
    y = alt.Y("sm:O", title="SM" if len(shown) == busy else f"SM ({len(shown)} of {busy} shown)")
    y = y.scale(paddingInner=0.2).axis(labelOverlap=True, labelSeparation=4, ticks=False)
    lane = alt.YOffset("lane:O").scale(paddingInner=0.1)
    bars = alt.Chart(table).mark_bar().encode(x=x, x2="end:Q", y=y, yOffset=lane, color=colour, tooltip=tooltip)
    return bars.properties(width=_WIDTH, height=min(_TIMELINE_HEIGHT, len(shown) * lanes * _MAX_LANE_HEIGHT))


def _shown_sms(blocks: pd.DataFrame, lanes: int) -> list[int]:
    """Evenly spaced in the order in which they finish, so that the last straggler is always among them."""
    by_end = blocks.groupby("sm").end.max().sort_values(ascending=False).index
    affordable = _MAX_RECTANGLES * len(by_end) // len(blocks)
    count = max(1, min(len(by_end), _MAX_LANES // lanes, affordable))
    return list(by_end[np.linspace(0, len(by_end) - 1, count).round().astype(int)])
