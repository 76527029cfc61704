"""The samples of one `topklab.bench` case, as bars."""

import altair as alt
import pandas as pd

from topklab.charts.theme import themed
from topklab.charts.tooltips import tooltips
from topklab.charts.traces.picture import ACTIVE, INK, REST, WINNER, colours

__all__ = ["medians"]

_ROLES = {"engine": "topklab", "own": "yours"}
_LEGEND = {"topklab": ACTIVE, "yours": WINNER, "others": REST}
_TIMINGS = {"cold": "device time, cold L2", "warm": "device time, warm L2", "eager": "eager calls, host included"}


def medians(samples: pd.DataFrame) -> alt.FacetChart:
    """A panel for each kind of timing. A bar is the median, and its line spans the middle half of the samples."""
    timed = samples[samples.status == "ok"]
    table = timed.groupby(["timing", "contestant", "role"], sort=False, observed=True).microseconds.describe()
    table = table[["25%", "50%", "75%"]].set_axis(["low", "microseconds", "high"], axis=1).round(2).reset_index()
    table["role"] = [_ROLES.get(role, "others") for role in table.role]
    table["timing"] = [_TIMINGS[timing] for timing in table.timing]
    base = alt.Chart(table).encode(
        y=alt.Y("contestant:N", sort=None, title=None).axis(ticks=False, domain=False, labelPadding=6),
        tooltip=tooltips(table, ["contestant", "microseconds", "low", "high"]),
    )
    longest = float(table.high.max()) * 1.15  # with room for the number at the bar's end
    x = alt.X("microseconds:Q", title="microseconds per call").scale(domain=[0, longest], nice=False)
    layers = (
        base.mark_bar().encode(x=x, color=colours(_LEGEND, shown=False))
        + base.mark_rule(color=INK).encode(x="low:Q", x2="high:Q")
        + base.mark_text(align="left", dx=5).encode(x="high:Q", text=alt.Text("microseconds:Q", format=",.1f"))
    )
    where = timed.device.iloc[0]
    where = "on the CPU, which says nothing about a GPU" if where == "cpu" else f"on {where}"
    title = alt.Title(timed.workload.iloc[0], subtitle=where, offset=12)
    header = alt.Header(labelOrient="top", labelAnchor="start", labelAngle=0, labelPadding=-8)
    rows = alt.Row("timing:N", sort=list(_TIMINGS.values()), title=None, header=header)
    chart = layers.properties(width=540, height=alt.Step(22)).facet(row=rows, title=title)
    return themed(chart.properties(description=f"{title.text} {where}").configure_axis(grid=False))
