"""The phases of a kernel before and after a change."""

from typing import Any

import altair as alt
import pandas as pd

from topklab.charts import theme

__all__ = ["before_and_after"]

_LABEL_ROOM = 1.15  # The axis is this much longer than the longest bar, so that its number fits.
_BAR_HEIGHT = 13  # in pixels, which is enough for its number


def before_and_after(phases: pd.DataFrame) -> Any:
    """From `Experiment.phases` or `Ladder.phases`: for each phase, a bar for each of one or two kernels."""
    names = list(dict.fromkeys(phases.variant))
    x = alt.X("microseconds:Q", title="microseconds").axis(grid=False, tickCount=5)
    x = x.scale(domain=[0, _LABEL_ROOM * phases.microseconds.max()], nice=False)
    y = alt.Y("phase:N", sort=list(dict.fromkeys(phases.phase)), title=None).axis(ticks=False, domain=False)
    tooltip = [alt.Tooltip("variant:N"), alt.Tooltip("phase:N"), alt.Tooltip("microseconds:Q", format=",.2f")]
    base = alt.Chart(phases.round(2)).encode(x=x, y=y, yOffset=alt.YOffset("variant:N", sort=names), tooltip=tooltip)
    colours = [theme.ORANGE, theme.BLUE][-len(names) :]  # The later kernel is blue, also where it is the only one.
    colour = alt.Color("variant:N", title=None).scale(domain=names, range=colours)
    bars = base.mark_bar().encode(color=colour.legend(orient="top"))
    numbers = base.mark_text(align="left", dx=4, fontSize=10).encode(text=alt.Text("microseconds:Q", format=",.1f"))
    title = f"The phases of {' and '.join(names)}"
    height = max(theme.LEAD_HEIGHT, _BAR_HEIGHT * len(phases))
    chart = (bars + numbers).properties(width=theme.LEAD_WIDTH, height=height)
    return theme.themed(chart.properties(title=title, description=title))
