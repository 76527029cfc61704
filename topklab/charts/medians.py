"""The samples of one `topklab.bench` case, as bars."""

import textwrap

import altair as alt
import pandas as pd

from topklab.charts.theme import RED, themed
from topklab.charts.tooltips import tooltips
from topklab.charts.traces.picture import ACTIVE, INK, REST, WINNER, colours
from topklab.dispatch.registry import registry

__all__ = ["medians"]

_ROLES = {"engine": "topklab", "own": "yours"}
_LEGEND = {"topklab": ACTIVE, "yours": WINNER, "others": REST}
_TIMINGS = {"cold": "device time, cold L2", "warm": "device time, warm L2", "eager": "eager calls, host included"}
_WHY_NO_TIME = {"wrong": "wrong result", "failed": "failed", "unsupported": "did not run", "missing": "not installed"}
_WIDTH = 540  # in pixels; with the contestants' names, the chart then stays within the theme's MAX_WIDTH
_NOTE_COLUMNS = 100  # as many characters as fit that width
_MAX_NOTE_LINES = 3  # An exception's message can be pages long. The samples' `detail` has all of it.


def medians(samples: pd.DataFrame) -> alt.FacetChart:
    """A panel for each kind of timing. A bar is the median, and its line spans the middle half of the samples.

    A contestant that has no time keeps its place, and a note under the title says why.
    """
    table = _quartiles(samples)
    names = list(dict.fromkeys(table.contestant))
    y = alt.Y("contestant:N", title=None).scale(domain=names).axis(ticks=False, domain=False, labelPadding=6)
    base = alt.Chart(table).encode(y=y)
    timed = base.transform_filter(alt.datum.status == "ok")
    timed = timed.encode(tooltip=tooltips(table, ["contestant", "microseconds", "low", "high"]))
    untimed = base.transform_filter(alt.datum.status != "ok")
    longest = float(table.high.fillna(0).max()) * 1.15 or 1.0  # with room for the number at the bar's end
    x = alt.X("microseconds:Q", title="microseconds per call").scale(domain=[0, longest], nice=False)
    layers = (
        timed.mark_bar().encode(x=x, color=colours(_LEGEND, shown=False))
        + timed.mark_rule(color=INK).encode(x="low:Q", x2="high:Q")
        + timed.mark_text(align="left", dx=5).encode(x="high:Q", text=alt.Text("microseconds:Q", format=",.1f"))
        + untimed.mark_text(align="left", x=2, color=RED, fontStyle="italic").encode(text="status:N")
    )
    where = samples.device.iloc[0]
    where = "on the CPU, which says nothing about a GPU" if where == "cpu" else f"on {where}"
    title = alt.Title(samples.workload.iloc[0], subtitle=[where, *_notes(samples)], offset=12)
    header = alt.Header(labelOrient="top", labelAnchor="start", labelAngle=0, labelPadding=-8)
    rows = alt.Row("timing:N", sort=list(_TIMINGS.values()), title=None, header=header)
    chart = layers.properties(width=_WIDTH, height=alt.Step(22)).facet(row=rows, title=title)
    return themed(chart.properties(description=f"{title.text} {where}").configure_axis(grid=False))


def _quartiles(samples: pd.DataFrame) -> pd.DataFrame:
    """A line for each timing and contestant, in the words that the chart shows."""
    groups = samples.groupby(["timing", "contestant", "role", "status"], sort=False, observed=True)
    table = groups.microseconds.describe()[["25%", "50%", "75%"]]
    table = table.set_axis(["low", "microseconds", "high"], axis=1).round(2).reset_index()
    return table.assign(
        role=list(map(_whose, table.contestant, table.role)),
        timing=[_TIMINGS[timing] for timing in table.timing],
        status=[_WHY_NO_TIME.get(status, status) for status in table.status],
    )


def _whose(contestant: str, role: str) -> str:
    """A fork has the role of a variant, but it is never in the registry."""
    is_fork = role == "variant" and contestant not in registry()
    return "yours" if is_fork else _ROLES.get(role, "others")


def _notes(samples: pd.DataFrame) -> list[str]:
    """Lines of text that say why a contestant has no time."""
    lines = []
    for sample in samples[samples.status != "ok"].drop_duplicates("contestant").itertuples():
        note = f"{sample.contestant} has no time ({_WHY_NO_TIME.get(sample.status, sample.status)}): {sample.detail}"
        lines += textwrap.wrap(note, _NOTE_COLUMNS, max_lines=_MAX_NOTE_LINES, placeholder=" ...")
    return lines
