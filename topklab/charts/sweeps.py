"""Charts of the datacenter, landscape and heuristics studies. Each gives None for an empty table."""

import functools
from collections.abc import Callable
from typing import Any

import altair as alt
import pandas as pd

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_BLUE, _RED, _GREEN, _ORANGE = "#0072b2", "#d55e00", "#009e73", "#e69f00"
_PINK, _SKY, _GREY = "#cc79a7", "#56b4e9", "#555555"
_KERNELS = {"cascade": _RED, "cub_keys": _GREEN, "atomic": _ORANGE, "topklab": _BLUE, "floor": _GREY}
_LOG_TICKS = [step * 10**power for power in range(-2, 10) for step in (1, 2, 5)]


def _chart(draw: Callable[..., Any]) -> Callable[..., Any]:
    """The first line of the function's docstring describes the chart to those who cannot see it."""

    @functools.wraps(draw)
    def finished(table: pd.DataFrame, *arguments: Any) -> Any:
        if table.empty:
            return None
        chart = draw(table, *arguments).properties(description=(draw.__doc__ or "").splitlines()[0])
        chart = chart.configure_axis(labelFontSize=11, titleFontWeight="normal", gridColor="#eeeeee")
        chart = chart.configure_legend(titleLimit=500, labelLimit=300, labelFontSize=12, titleFontWeight="normal")
        return chart.configure_header(labelFontSize=12, labelFontWeight="bold", title=None)

    return finished


@_chart
def changes(table: pd.DataFrame) -> Any:
    """The cascade's change in time against CUB over k, by GPU."""
    y = alt.Y("change:Q", title="time against CUB (below 0 is a gain)").axis(format="+.0%")
    colour = _colours("gpu", dict(zip(table.gpu.unique(), (_GREY, _BLUE, _RED, _GREEN, _PINK), strict=False)))
    lines = alt.Chart().mark_line(point=True).encode(_log(alt.X, table.k, "k", exact=True), y, colour)
    return _panels(table, ["gpu", "k", "change"], [_rule(y=0), lines], "dtype", size=(320, 260))


@_chart
def times(table: pd.DataFrame) -> Any:
    """Each kernel's median time, with a bar over the middle half of its samples."""
    table = table[table.contestant.isin(_KERNELS)]
    base = alt.Chart().encode(
        _log(alt.X, table.k, "k", exact=True),
        _log(alt.Y, table.microseconds, "microseconds"),
        _colours("contestant", _KERNELS),
    )
    dashes = alt.when(alt.datum.contestant == "floor").then(alt.value([4, 3])).otherwise(alt.value([1, 0]))
    bars = base.mark_rule(strokeWidth=3).encode(y="low:Q", y2="high:Q")
    layers = [base.mark_line(point=True).encode(strokeDash=dashes), bars]
    return _panels(table, ["contestant", "k", "microseconds", "low", "high"], layers, "dtype", "gpu", (320, 240))


@_chart
def speed_by_length(table: pd.DataFrame) -> Any:
    """The cascade's speed over CUB's, by length and k."""
    layers = _cells(_across("k"), _down("n", ",d"), _lead("speed", "the cascade's speed / CUB's"))
    table = _labelled(table[table.contestant == "cascade"], "speed")
    return _panels(table, ["n", "k", "speed", "microseconds", "label"], layers, "dtype", "gpu", _steps(46, 22))


@_chart
def speed_by_distribution(table: pd.DataFrame) -> Any:
    """Each kernel's speed over CUB's, by distribution."""
    table = _labelled(table[~table.contestant.isin(["floor", "cub_keys"])], "speed")
    table = table.assign(label=table.label.where(table.status == "ok", table.status), k="k=" + table.k.astype(str))
    x = alt.X("distribution:N", sort=[*table.distribution.unique()], title=None).axis(labelAngle=-30)
    layers = _cells(x, alt.Y("contestant:N", title=None), _lead("speed", "speed / CUB's on the same values"))
    shown = ["contestant", "distribution", "speed", "microseconds", "label"]
    return _panels(table, shown, layers, "k", "gpu", _steps(46, 22))


@_chart
def atomics(table: pd.DataFrame) -> Any:
    """The cascade's time against its atomics on shared memory."""
    table = table.assign(millions=table.shared_atomics / 1e6)
    palette = (_BLUE, _RED, _GREEN, _ORANGE, _PINK, _SKY, "black")
    dots = alt.Chart().mark_point(filled=True, size=60, opacity=0.8)
    dots = dots.encode(
        _log(alt.X, table.millions, "atomics on shared memory, millions"),
        _log(alt.Y, table.microseconds, "microseconds (dashed: CUB on normal values)"),
        _colours("distribution", dict(zip(table.distribution.unique(), palette, strict=False))),
    )
    cub = alt.Chart().mark_rule(strokeDash=[4, 3], color=_GREY).encode(y="median(cub):Q")
    layers = [dots, cub.transform_filter(alt.datum.distribution == "normal")]
    return _panels(table, ["distribution", "k", "millions", "microseconds", "cub"], layers, "dtype", "gpu", (320, 240))


@_chart
def winners(table: pd.DataFrame) -> Any:
    """The fastest contestant of each cell, and its share of the floor's speed."""
    table = table.assign(label=table.contestant + table.share.map(" {:.0%}".format), k="k=" + table.k.astype(str))
    colour = _colours("role", {"engine": "#bcdcf0", "variant": "#f6d68f", "peer": "#a8dfcd"})
    layers = _cells(_across("n"), _down("rows"), colour)
    return _panels(table, ["rows", "n", "role", "microseconds", "label"], layers, None, "k", _steps(136, 24))


@_chart
def leads(table: pd.DataFrame) -> Any:
    """The engine's speed over that of its best rival in each cell."""
    table = _labelled(table, "lead")
    table = table.assign(label=table.label + "x " + table.contestant_rival, k="k=" + table.k.astype(str))
    layers = _cells(_across("n"), _down("rows"), _lead("lead", "the engine's speed / the best other's"))
    return _panels(table, ["rows", "n", "lead", "microseconds", "label"], layers, None, "k", _steps(136, 24))


@_chart
def shares(table: pd.DataFrame) -> Any:
    """Every contestant's speed as a percentage of the floor's."""
    order = table.groupby("contestant").share.mean().sort_values(ascending=False).index
    labels = table.share.map(lambda share: f"{100 * share:.0f}" if share >= 0.01 else "<1")
    shapes = table.rows.astype(str) + "x" + table.n.astype(str)
    table = table.assign(label=labels, k="k=" + table.k.astype(str), size=shapes).sort_values(["rows", "n"])
    colour = alt.Color("share:Q", title="speed / the floor's").scale(domain=[0, 1], range=["#f7f7f7", "#4393c3"])
    colour = colour.legend(orient="top", format=".0%")
    x = alt.X("size:N", title="rows x n").scale(domain=[*table["size"].unique()]).axis(labelAngle=-45)
    layers = _cells(x, alt.Y("contestant:N", title=None).scale(domain=[*order]), colour)
    shown = ["contestant", "size", "share", "microseconds", "label"]
    return _panels(table, shown, layers, None, "k", _steps(36, 16))


@_chart
def gate(table: pd.DataFrame) -> Any:
    """The CuTe DSL kernels' speed over torch's. Cells that the published gate admits are framed."""
    table = _labelled(table, "over_torch").assign(rows="rows=" + table.rows.astype(str))
    table = table.assign(label=table.label.where(table.contestant != "register", table.label + "*"))
    x, y = _across("n"), _down("k")
    frames = alt.Chart().mark_rect(filled=False, stroke="black", strokeWidth=1.5).encode(x, y)
    title = "speed / torch.topk's (framed: inside the gate; * register, else radix)"
    layers = [*_cells(x, y, _lead("over_torch", title)), frames.transform_filter(alt.datum.admitted)]
    shown = ["n", "k", "contestant", "over_torch", "admitted", "label"]
    return _panels(table, shown, layers, "rows", size=_steps(48, 26))


@_chart
def determinism(table: pd.DataFrame, claimed: tuple[float, float]) -> Any:
    """The deterministic radix kernel's extra time, against the claimed band."""
    table = table.assign(rows="rows=" + table.rows.astype(str))
    y = alt.Y("cost:Q", title="extra time (grey: as claimed)").axis(format="+.0%")
    colour = alt.Color("k:O").scale(scheme="viridis").legend(orient="top")
    x = _log(alt.X, table.n, "n").axis(values=sorted(table.n.unique().tolist()), format=",", labelAngle=-35)
    lines = alt.Chart().mark_line(point=True).encode(x, y, colour)
    band = _once().mark_rect(color="#e4e4e4").encode(y=alt.datum(claimed[0]), y2=alt.datum(claimed[1]))
    return _panels(table, ["n", "k", "cost"], [band, _rule(y=0), lines], "rows", size=(230, 240))


@_chart
def regrets(table: pd.DataFrame) -> Any:
    """Every candidate plan's time over that of its planner's best."""
    table = table.assign(plan=table.own.map({True: "the planner's choice", False: "another candidate"}))
    base = alt.Chart().encode(
        _log(alt.X, table.over_best, "time / the best candidate's"),
        alt.Y("workload:N", title=None, sort=None).axis(grid=True, ticks=False, labelPadding=6, labelLimit=280),
        _colours("plan", {"the planner's choice": _RED, "another candidate": "#999999"}),
    )
    others = base.mark_tick(thickness=2).transform_filter(~alt.datum.own)
    own = base.mark_point(filled=True, size=90, opacity=1).transform_filter(alt.datum.own)
    shown = ["workload", "plan", "own", "over_best", "microseconds", "implementation"]
    return _panels(table, shown, [others, own], None, "planner", (520, alt.Step(20))).resolve_scale(y="independent")


@_chart
def widths(table: pd.DataFrame, budget: int, claim: dict[str, float]) -> Any:
    """The time with vector reads over that with scalar ones, by the slots that vectors take."""
    table = table.assign(
        rows="rows=" + table.rows.astype(str), reads=table.dtype + ", width " + table.width.astype(str)
    )
    lines = alt.Chart().mark_line(point=True)
    lines = lines.encode(
        _log(alt.X, table.slots, "k * width (right of the line, the rule reads scalars)", exact=True),
        _log(alt.Y, table.ratio, "time with vectors / with scalars", also=[1, claim["ratio"]]),
        _colours("reads", dict(zip(table.reads.unique(), (_BLUE, _RED), strict=False))),
    )
    at = _once().transform_filter(alt.datum.rows == f"rows={claim['rows']}")
    at = at.encode(x=alt.datum(claim["k"] * claim["width"]), y=alt.datum(claim["ratio"]))
    claimed = [
        at.mark_point(shape="diamond", color="black", size=80),
        at.mark_text(text="claimed", dx=4, dy=14),
    ]
    layers = [_rule(y=1), _rule(x=budget), lines, *claimed]
    return _panels(table, ["reads", "k", "slots", "ratio", "scalar", "vector"], layers, "rows", size=(320, 260))


def _panels(
    table: pd.DataFrame,
    shown: list[str],
    layers: list[Any],
    column: str | None,
    row: str | None = None,
    size: Any = None,
) -> alt.FacetChart:
    """The layers, once for each value of `column` and `row`. Only the columns in use go into the notebook."""
    facets: dict[str, Any] = {
        name: kind(f"{field}:N", sort=sorted(table[field].unique(), key=lambda label: (len(label), label)))
        for name, kind, field in (("column", alt.Column, column), ("row", alt.Row, row))
        if field
    }
    data = table[[*shown, *filter(None, (column, row))]].round(4)
    hovered = [layer.encode(tooltip=shown) if _has_colour(layer) else layer for layer in layers]
    return alt.LayerChart(data=data, layer=hovered).properties(width=size[0], height=size[1]).facet(**facets)


def _has_colour(layer: alt.Chart) -> bool:
    return layer.encoding.color is not alt.Undefined


def _cells(x: alt.X, y: alt.Y, colour: alt.Color) -> list[Any]:
    base = alt.Chart().encode(x, y)
    return [base.mark_rect(stroke="white").encode(colour), base.mark_text(fontSize=10).encode(text="label:N")]


def _labelled(table: pd.DataFrame, field: str) -> pd.DataFrame:
    return table.assign(label=table[field].map(lambda ratio: f"{ratio:.2f}" if ratio < 10 else f"{ratio:.0f}"))


def _lead(field: str, title: str) -> alt.Color:
    """Blue is a lead and red a loss."""
    colours = ["#d6604d", "#f7f7f7", "#4393c3"]
    scale = alt.Scale(type="log", domain=[0.25, 1, 4], range=colours, interpolate="rgb", clamp=True)
    legend = alt.Legend(values=[0.25, 0.5, 1, 2, 4], format="~g", orient="top", gradientLength=240)
    return alt.Color(f"{field}:Q", scale=scale, legend=legend, title=title)


def _colours(field: str, colours: dict[str, str]) -> alt.Color:
    return alt.Color(f"{field}:N", title=None).scale(domain=[*colours], range=[*colours.values()]).legend(orient="top")


def _log(channel: Any, values: pd.Series, title: str, exact: bool = False, also: Any = ()) -> Any:
    """A logarithmic axis over these values; if `exact`, with a tick at each."""
    least, most = min(values.min(), *also, values.max()) / 1.15, max(values.max(), *also, values.min()) * 1.15
    ticks = sorted(values.unique().tolist()) if exact else [tick for tick in _LOG_TICKS if least <= tick <= most]
    if not exact and len(ticks) > 9:
        ticks = [tick for tick in ticks if str(tick).strip("0.") == "1"]
    scaled = channel(f"{values.name}:Q", title=title).scale(type="log", domain=[float(least), float(most)], nice=False)
    return scaled.axis(values=ticks, format=",.9~g")


def _across(field: str) -> alt.X:
    return alt.X(f"{field}:O").axis(labelAngle=0)


def _down(field: str, form: str = "d") -> alt.Y:
    return alt.Y(f"{field}:O").axis(format=form, formatType="number")


def _steps(width: int, height: int) -> tuple[alt.Step, alt.Step]:
    return alt.Step(width), alt.Step(height)


def _once() -> alt.Chart:
    """A layer that draws one mark in each panel, and not one for each of its rows."""
    return alt.Chart().transform_sample(1)


def _rule(**at: float) -> alt.Chart:
    position: dict[str, Any] = {channel: alt.datum(value) for channel, value in at.items()}
    return _once().mark_rule(color=_GREY).encode(**position)
