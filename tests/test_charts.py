"""What all charts share: their theme, the contestants' marks, their tooltips and their greatest width."""

import re

import pytest

pytest.importorskip("vl_convert", reason="needs the `report` extra")

import altair as alt
import pandas as pd
import torch
import vl_convert

import topklab
from topklab.charts import panels, speed, theme
from topklab.charts.tooltips import tooltips
from topklab.lab.bench import workloads
from topklab.lab.bench.contestants import PEERS


def drawn(chart, **options):
    return vl_convert.vegalite_to_svg(chart.to_dict(), **options)


def entries(contestants):
    case = {"regime": "short", "workload": "4x30,k=5", "order": "sorted", "role": "peer"}
    times = {"microseconds": 2.0, "low": 1.0, "high": 3.0, "floors": 1.5}
    return pd.DataFrame({"contestant": contestants} | case | times)


def test_a_contestants_mark_does_not_depend_on_who_else_is_in_the_chart():
    def looks(names):
        colours, shapes = (
            encode(names).to_dict()["scale"] for encode in (theme.contestant_colour, theme.contestant_shape)
        )
        return dict(zip(colours["domain"], zip(colours["range"], shapes["range"], strict=True), strict=True))

    everyone = looks(["mine", "topklab", *PEERS])
    assert looks(["raft", "mine"]) == {name: everyone[name] for name in ("raft", "mine")}
    assert len({*everyone.values()}) == len(everyone)


def test_every_peer_has_a_chosen_mark_and_every_regime_an_explanation():
    assert PEERS.keys() <= theme.CONTESTANTS.keys()
    assert workloads.REGIMES.keys() <= speed.REGIMES.keys()
    assert "short: many short rows" in drawn(speed.floors(entries(["torch"])))


def test_jupyterlabs_dark_theme_changes_no_colour_of_a_chart():
    trace = topklab.trace(torch.arange(32.0), 4, variant="register")
    for chart in (speed.floors(entries(["torch", "raft"])), trace.chart()):
        light, dark = (
            re.findall(r'(?:fill|stroke)="(?!url)[^"]*"', drawn(chart, theme=name)) for name in (None, "dark")
        )
        assert light and light == dark


def test_a_tooltip_says_what_a_figure_is_and_spells_a_share_as_a_percentage():
    table = pd.DataFrame({"low": [1.0], "change": -0.061, "warp_count": 3, "k": "k=8", "label": "1.00"})
    assert [tooltip.to_dict() for tooltip in tooltips(table, table.columns)] == [
        {"field": "low", "type": "quantitative", "title": "first quartile, µs", "format": ",.1f"},
        {"field": "change", "type": "quantitative", "title": "change in time against CUB", "format": "+.1%"},
        {"field": "warp_count", "type": "quantitative", "title": "warp count", "format": ",d"},
        {"field": "k", "type": "nominal", "title": "k"},
    ]


def test_a_loss_of_three_percent_is_clearly_red():
    cell = alt.Chart(pd.DataFrame({"lead": [0.97]})).mark_rect().encode(panels.lead_colour("lead", ""))
    red, _, blue = map(int, re.search(r'fill="rgb\((\d+), (\d+), (\d+)\)"', drawn(cell)).groups())
    assert red - blue >= 64


@pytest.mark.parametrize("count", [1, 3, 7])
@pytest.mark.parametrize("kind", ["heatmap", "lines"])
def test_any_number_of_panels_fits_the_greatest_width(kind, count):
    table = pd.DataFrame(
        {"part": f"part {part}", "gpu": gpu, "k": 2**power, "name": "torch_radix_deterministic", "lead": 1.5}
        for part in range(count)
        for gpu in ("H100", "H200")
        for power in range(6)
    )
    if kind == "heatmap":
        layers = panels.heatmap(panels.cell_x("k"), alt.Y("name:N"), panels.lead_colour("lead", "lead"))
        size = panels.cell_size(120, 20)
    else:
        layers, size = [alt.Chart().mark_line().encode(x="k:Q", y="lead:Q")], (900, 100)
    chart = panels.panels(
        panels.with_labels(table, "lead"), ["k", "name", "lead", "label"], layers, "part", "gpu", size
    )
    picture = drawn(theme.themed(chart))
    assert theme.MAX_WIDTH / 2 < float(re.search(r'<svg[^>]* width="([\d.]+)"', picture)[1]) <= theme.MAX_WIDTH
    assert f"part {count - 1}" in picture and "H200" in picture
