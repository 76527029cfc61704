"""The speed study's lead chart: one mark for each workload, by set and order."""

import altair as alt
import pandas as pd

from topklab.charts import theme

__all__ = ["leads"]

_TICKS = [0.125, 0.25, 0.5, 1, 2, 4, 8, 16, 32]
_MARGIN = 1.15  # the factor by which the axis goes past the outermost marks
_LANES, _LANE_PIXELS = 5, 5  # Marks of one line are spread over these, or close ones would hide each other.


def leads(duels: pd.DataFrame) -> alt.LayerChart | None:
    """The best peer's time over the engine's. Left of the line is a loss. Takes `Speed.usual_duels()`."""
    if duels.empty:
        return None
    table = duels.assign(line=duels["set"] + ", " + duels.order).sort_values(["line", "over_peer"])
    table["lane"] = (table.groupby("line").cumcount() % _LANES - _LANES // 2) * _LANE_PIXELS
    table["outcome"] = table.lost.map({True: "a peer is faster", False: "topklab is faster, or level"})
    least, most = min(table.over_peer.min(), 1) / _MARGIN, max(table.over_peer.max(), 1) * _MARGIN
    x = (
        alt.X("over_peer:Q", title="speed of topklab over the best peer")
        .scale(type="log", domain=[round(least, 3), round(most, 3)], nice=False)
        .axis(values=[tick for tick in _TICKS if least <= tick <= most], labelExpr="datum.value + 'x'")
    )
    outcomes = alt.Scale(domain=["topklab is faster, or level", "a peer is faster"], range=[theme.BLUE, theme.RED])
    tooltip = [
        alt.Tooltip("workload:N"),
        alt.Tooltip("peer:N", title="best peer"),
        alt.Tooltip("peer_microseconds:Q", title="its time, µs", format=".1f"),
        alt.Tooltip("microseconds:Q", title="topklab, µs", format=".1f"),
    ]
    marks = (
        alt.Chart()
        .mark_circle(size=36, opacity=0.85, yOffset=alt.expr("datum.lane"))
        .encode(
            x=x,
            y=alt.Y("line:N", title=None).axis(ticks=False, domain=False),
            color=alt.Color("outcome:N", title=None, scale=outcomes).legend(orient="top"),
            tooltip=tooltip,
        )
    )
    level = alt.Chart().mark_rule().encode(x=alt.datum(1))
    shown = ["line", "lane", "outcome", "workload", "peer", "peer_microseconds", "microseconds", "over_peer"]
    chart = alt.LayerChart(data=table[shown].round(3), layer=[level, marks])
    description = "The speed of topklab over the best peer on each workload"
    return theme.themed(chart.properties(width=theme.LEAD_WIDTH, height=theme.LEAD_HEIGHT, description=description))
