"""The speed study's charts. Each takes a table from `Speed`, and gives None if that is empty."""

import altair as alt
import pandas as pd

__all__ = ["floors", "leads", "times"]

# Mostly Okabe and Ito's colours, which colour-blind readers can tell apart. Named variants take the spare ones in turn.
_COLOURS = {
    "topklab": "#0072b2",
    "torch": "#d55e00",
    "cub_batched": "#009e73",
    "cub_device": "#e69f00",
    "tl_topk": "#56b4e9",
    "flashinfer": "#cc79a7",
    "deepselect": "#000000",
    "raft": "#8c564b",
    "gvr2": "#7b3294",
    "gvr2_recorded": "#7b3294",
    "floor": "#888888",
}
_SPARE_COLOURS = ("#9467bd", "#bcbd22", "#17becf", "#e7298a", "#1b5e20", "#fb9a99")
_SHAPES = (
    "circle",
    "square",
    "triangle-up",
    "diamond",
    "cross",
    "triangle-down",
    "triangle-left",
    "triangle-right",
    "M-1,-1H1L-1,1H1Z",  # an hourglass, so that the ninth contestant does not look like the engine
)
_LOG_TICKS = [step * 10**power for power in range(-1, 6) for step in (1, 2, 5)]
_PANEL_WIDTH = 340


def floors(entries: pd.DataFrame) -> alt.FacetChart | None:
    """Every contestant's time as a multiple of the floor's, which is the line at 1. Takes `Speed.on(distribution)`."""
    return _dots(entries[entries.role != "floor"], "floors", "time / time to read the input once", rule=1)


def times(entries: pd.DataFrame) -> alt.FacetChart | None:
    """Every contestant's time per call, from `Speed.on(distribution)`."""
    return _dots(entries, "microseconds", "microseconds per call")


def leads(duels: pd.DataFrame) -> alt.FacetChart | None:
    """The best peer's time over the engine's, by workload and distribution. Red is a loss. Takes `Speed.duels`."""
    if duels.empty:
        return None
    duels = _with_regimes(duels)
    shown = ["workload", "distribution", "order", "peer", "peer_microseconds", "microseconds", "over_peer"]
    cells = alt.Chart().encode(
        x=alt.X("distribution:N", sort=_in_order(duels.distribution), title=None).axis(orient="top", labelAngle=-35),
        y=_workloads(duels),
        tooltip=shown,
    )
    scale = alt.Scale(
        type="log", domain=[0.25, 1, 16], range=["#d6604d", "#f7f7f7", "#4393c3"], interpolate="rgb", clamp=True
    )
    legend = alt.Legend(values=[0.25, 0.5, 1, 2, 4, 8, 16], format="~g", orient="bottom", gradientLength=300)
    title = "the engine's speed / the best peer's"
    colour = alt.Color("over_peer:Q", scale=scale, legend=legend, title=title)
    numbers = cells.mark_text(fontSize=10).encode(text=alt.Text("over_peer:Q", format=".2f"))
    layers = alt.LayerChart(
        data=duels[shown].round(3), layer=[cells.mark_rect(stroke="white").encode(color=colour), numbers]
    )
    return _by_order(layers.properties(width=alt.Step(42), height=alt.Step(18)), title)


def _dots(entries: pd.DataFrame, field: str, title: str, rule: float | None = None) -> alt.FacetChart | None:
    if entries.empty:
        return None
    entries = _with_regimes(entries)
    names = sorted(entries.contestant.unique(), key=lambda name: [*_COLOURS, name].index(name))
    colours = [_COLOURS.get(name, _SPARE_COLOURS[at % len(_SPARE_COLOURS)]) for at, name in enumerate(names)]
    shapes = [_SHAPES[at % len(_SHAPES)] for at in range(len(names))]
    least, most = min(entries[field].min(), rule or entries[field].min()) / 1.2, entries[field].max() * 1.2
    shown = ["workload", "order", "contestant", "microseconds", "low", "high", "floors"]
    layers = [
        alt.Chart()
        .mark_point(filled=True, size=60, opacity=0.9)
        .encode(
            x=alt.X(f"{field}:Q", title=title)
            .scale(type="log", domain=[round(least, 3), round(most, 3)], nice=False)
            .axis(values=[tick for tick in _LOG_TICKS if least <= tick <= most], format="~g"),
            y=_workloads(entries, grid=True),
            color=alt.Color("contestant:N", title=None).scale(domain=names, range=colours).legend(orient="top"),
            shape=alt.Shape("contestant:N", title=None).scale(domain=names, range=shapes),
            tooltip=shown,
        )
    ]
    if rule:
        layers.insert(0, alt.Chart().mark_rule(color=_COLOURS["floor"]).encode(x=alt.datum(rule)))
    panel = alt.LayerChart(data=entries[shown].round(3), layer=layers).properties(
        width=_PANEL_WIDTH, height=alt.Step(18)
    )
    return _by_order(panel, title)


def _workloads(table: pd.DataFrame, grid: bool = False) -> alt.Y:
    axis = alt.Axis(labelLimit=280, labelPadding=6, ticks=False, domain=False, grid=grid)
    return alt.Y("workload:N", title=None, axis=axis).scale(domain=_in_order(table.workload))


def _with_regimes(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(workload=table.workload + " (" + table.regime + ")")


def _in_order(column: pd.Series) -> list[str]:
    return column.unique().tolist()


def _by_order(panel: alt.LayerChart, description: str) -> alt.FacetChart:
    column = alt.Column("order:N", title=None, header=alt.Header(labelFontSize=13, labelFontWeight="bold"))
    chart = panel.facet(column=column).properties(description=description)
    return chart.configure_axis(labelFontSize=11, titleFontWeight="normal").configure_legend(
        titleLimit=400, labelFontSize=12
    )
