"""The sampling study's charts. Each gives None for an empty table."""

from typing import Any

import altair as alt
import pandas as pd

from topklab.charts.panels import finished_chart, log_axis, named_colours, panels, reference_line
from topklab.charts.theme import (
    BLUE,
    GREEN,
    INK,
    LEAD_HEIGHT,
    LEAD_WIDTH,
    ORANGE,
    RED,
    contestant_colour,
    contestant_shape,
)
from topklab.charts.tooltips import tooltips

__all__ = ["filters", "leads", "times"]

_LEAST_PROBABILITY = 1e-10  # The rarest tokens lie many decades lower, and would flatten the rest of the curve.


@finished_chart
def leads(table: pd.DataFrame) -> Any:
    """The speed of topklab.sample over that of the fastest other sampler, with a dot for each case.

    Takes `Sampling.duels`.
    """
    shown = ["mode", "rows", "logits", "distribution", "microseconds", "peer", "peer_microseconds", "over_peer"]
    data = table[shown].round(3)
    dots = alt.Chart().mark_circle(size=60, opacity=0.7)
    dots = dots.encode(
        log_axis(alt.X, data.over_peer, "speed / the fastest other sampler's", also=[1]),
        alt.Y("mode:N", title=None, sort=None).axis(grid=True, ticks=False, domain=False, labelPadding=10),
        alt.YOffset("distribution:N", sort=None),
        named_colours("distribution", dict(zip(data.distribution.unique(), (BLUE, ORANGE), strict=False))),
        tooltip=tooltips(data, shown),
    )
    return alt.layer(reference_line(x=1), dots, data=data).properties(width=LEAD_WIDTH, height=LEAD_HEIGHT)


@finished_chart
def times(table: pd.DataFrame) -> Any:
    """Each sampler's time by batch size, as a multiple of the time of reading the logits once.

    Takes `Sampling.entries`.
    """
    contested = table["mode"][table.role == "peer"]
    table = table[table["mode"].isin(contested) & (table.status == "ok") & (table.role != "floor")]
    table = table.assign(inputs=table.logits + ", " + table.distribution)
    base = alt.Chart().encode(
        log_axis(alt.X, table.rows, "rows", exact=True),
        log_axis(alt.Y, table.floors, "time / one read's", also=[1]),
        contestant_colour(table.contestant),
    )
    points = base.mark_point(filled=True, size=45, opacity=1).encode(contestant_shape(table.contestant))
    lines = base.mark_line(strokeWidth=1.5)
    shown = ["contestant", "rows", "microseconds", "floors", "implementation"]
    return panels(table, shown, [reference_line(y=1), lines, points], "mode", "inputs", (190, 140))


@finished_chart
def filters(table: pd.DataFrame) -> Any:
    """The probability of the next token by its rank. Each filter keeps the tokens up to its line.

    Takes `Filters.table`.
    """
    names = [name for name in table["filter"].unique() if name]
    table = table.assign(probability=table.probability.clip(lower=_LEAST_PROBABILITY))
    x = alt.X("rank:Q", title="rank of the token").scale(type="log", domainMin=0.7, nice=False)
    x = x.axis(values=[10**power for power in range(5)], format="~s")
    y = alt.Y("probability:Q").scale(type="log", domain=[_LEAST_PROBABILITY, 1]).axis(format=".0e", tickCount=5)
    curve = alt.Chart().mark_line(color=INK).encode(x, y)
    cuts = alt.Chart().transform_filter(alt.datum.filter != "")
    cuts = cuts.encode(
        x,
        named_colours("filter", dict(zip(names, (BLUE, RED, GREEN), strict=True))),
        alt.StrokeDash("filter:N", title=None).scale(domain=names, range=[[1, 0], [7, 4], [2, 2]]),
        tooltip=tooltips(table, ["filter", "rank", "mass"]),
    )
    panel = alt.layer(curve, cuts.mark_rule(strokeWidth=2), data=table).properties(width=200, height=180)
    return panel.facet(column=alt.Column("prompt:N", sort=list(table.prompt.unique())))
