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
from topklab.charts.theme import BLUE, INK, LEAD_HEIGHT, LEAD_WIDTH, RED
from topklab.charts.tooltips import tooltips

__all__ = ["choices", "regrets", "widths"]


@finished_chart
def choices(table: pd.DataFrame) -> Any:
    """The time that each planner's choice loses against its best candidate, with a dot for each workload.

    Takes `Heuristics.choices`.
    """
    shown = ["planner", "workload", "microseconds", "over_best"]
    data = table[shown].assign(regret=table.over_best - 1).round(4)
    dots = alt.Chart(data, width=LEAD_WIDTH, height=LEAD_HEIGHT).mark_circle(size=80, opacity=0.7, color=RED)
    return dots.encode(
        alt.X("regret:Q", title="extra time against the best plan, by workload").axis(format="+.0%", tickCount=5),
        alt.Y("planner:N", title=None, sort=None).axis(grid=True, ticks=False, domain=False, labelPadding=10),
        tooltip=tooltips(data, shown),
    )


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
    claimed_slots = claim["k"] * claim["width"]
    lines = alt.Chart().mark_line(point=True)
    lines = lines.encode(
        # The axis runs on past the claim, to make room for its label.
        log_axis(alt.X, table.slots, f"k * width; above {budget} the rule reads scalars", True, [2 * claimed_slots]),
        log_axis(alt.Y, table.ratio, "time with vectors / with scalars", also=[1, claim["ratio"]]),
        named_colours("reads", dict(zip(table.reads.unique(), (BLUE, RED), strict=False))),
    )
    at = once_per_panel().transform_filter(alt.datum.rows == f"rows={claim['rows']}")
    at = at.encode(x=alt.datum(claimed_slots), y=alt.datum(claim["ratio"]))
    claimed = [
        at.mark_point(shape="diamond", color=INK, size=80),
        at.mark_text(text="claimed", align="left", dx=8),
    ]
    layers = [reference_line(y=1), reference_line(x=budget), lines, *claimed]
    return panels(table, ["reads", "k", "slots", "ratio", "scalar", "vector"], layers, "rows", size=(320, 260))
