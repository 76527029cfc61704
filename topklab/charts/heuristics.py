"""The heuristics study's charts. Each gives None for an empty table."""

from typing import Any

import altair as alt
import pandas as pd

from topklab.charts.panels import (
    finished_chart,
    log_axis,
    named_colours,
    once_per_panel,
    panels,
    reference_line,
)
from topklab.charts.theme import BLUE, RED

__all__ = ["regrets", "widths"]


@finished_chart
def regrets(table: pd.DataFrame) -> Any:
    """Every candidate plan's time over that of its planner's best.

    Takes `Heuristics.candidates`.
    """
    table = table.assign(plan=table.own.map({True: "the planner's choice", False: "another candidate"}))
    base = alt.Chart().encode(
        log_axis(alt.X, table.over_best, "time / the best candidate's"),
        alt.Y("workload:N", title=None, sort=None).axis(grid=True, ticks=False, labelPadding=6, labelLimit=280),
        named_colours("plan", {"the planner's choice": RED, "another candidate": "#999999"}),
    )
    others = base.mark_tick(thickness=2).transform_filter(~alt.datum.own)
    own = base.mark_point(filled=True, size=90, opacity=1).transform_filter(alt.datum.own)
    shown = ["workload", "plan", "own", "over_best", "microseconds", "implementation"]
    return panels(table, shown, [others, own], None, "planner", (520, alt.Step(20))).resolve_scale(y="independent")


@finished_chart
def widths(table: pd.DataFrame, budget: int, claim: dict[str, float]) -> Any:
    """The time with vector reads over that with scalar ones, by the slots that vectors take.

    Takes `Heuristics.slots`, `SLOT_BUDGET` and `CLAIM`.
    """
    table = table.assign(
        rows="rows=" + table.rows.astype(str), reads=table.dtype + ", width " + table.width.astype(str)
    )
    lines = alt.Chart().mark_line(point=True)
    lines = lines.encode(
        log_axis(alt.X, table.slots, "k * width (right of the line, the rule reads scalars)", exact=True),
        log_axis(alt.Y, table.ratio, "time with vectors / with scalars", also=[1, claim["ratio"]]),
        named_colours("reads", dict(zip(table.reads.unique(), (BLUE, RED), strict=False))),
    )
    at = once_per_panel().transform_filter(alt.datum.rows == f"rows={claim['rows']}")
    at = at.encode(x=alt.datum(claim["k"] * claim["width"]), y=alt.datum(claim["ratio"]))
    claimed = [
        at.mark_point(shape="diamond", color="black", size=80),
        at.mark_text(text="claimed", dx=4, dy=14),
    ]
    layers = [reference_line(y=1), reference_line(x=budget), lines, *claimed]
    return panels(table, ["reads", "k", "slots", "ratio", "scalar", "vector"], layers, "rows", size=(320, 260))
