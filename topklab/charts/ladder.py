"""The ladder from radix select to the sieve."""

from typing import Any

import altair as alt
import pandas as pd

from topklab.charts import theme

__all__ = ["times"]

_LABEL_ROOM = 1.15  # The axis is this much longer than the longest bar, so that its number fits.


def times(table: pd.DataFrame) -> Any:
    """From `Ladder.times`: a bar for each kernel, and a line at the time that it takes to read the input once."""
    floor = float(table.floor_microseconds.iloc[0])
    table = table.assign(colour=[theme.BLUE if name == "sieve" else theme.SKY for name in table.variant]).round(2)
    x = alt.X("microseconds:Q", title="microseconds").axis(grid=False, tickCount=5)
    x = x.scale(domain=[0, _LABEL_ROOM * table.microseconds.max()], nice=False)
    y = alt.Y("variant:N", sort=None, title=None).axis(ticks=False, domain=False)
    tooltip = [
        alt.Tooltip("variant:N", title="kernel"),
        alt.Tooltip("idea:N"),
        alt.Tooltip("microseconds:Q", format=",.1f"),
    ]
    base = alt.Chart(table).encode(x=x, y=y, tooltip=tooltip)
    bars = base.mark_bar().encode(color=alt.Color("colour:N", scale=None))
    numbers = base.mark_text(align="left", dx=4).encode(text=alt.Text("microseconds:Q", format=",.0f"))
    line = alt.Chart(pd.DataFrame({"microseconds": [floor]})).mark_rule(color=theme.INK, strokeDash=[3, 3]).encode(x=x)
    title = alt.Title(
        "Each kernel adds to the one before", subtitle=f"The dashed line is one read of the input: {floor:,.1f} µs"
    )
    chart = (bars + numbers + line).properties(width=theme.LEAD_WIDTH, height=theme.LEAD_HEIGHT)
    return theme.themed(chart.properties(title=title, description=title.text))
