"""What a new notebook shows for `bench`, `explain` and a chart, with no renderer set up and no network."""

import json

import pytest

pytest.importorskip("vl_convert", reason="needs the `report` extra")

import altair as alt
import pandas as pd
import torch
import vl_convert
from bs4 import BeautifulSoup
from IPython.core.formatters import DisplayFormatter

import topklab
from topklab.charts.renderer import VEGA_LITE
from topklab.core.device import A100

X = torch.randn(4, 64, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def _altair_as_imported():
    with alt.renderers.enable("default"):
        yield


def shown(thing):
    return DisplayFormatter().format(thing)[0]


def drawn(thing):
    outputs = shown(thing)
    assert outputs.keys() == {VEGA_LITE, "text/plain"}, "JupyterLab would prefer any HTML to the chart"
    return BeautifulSoup(
        vl_convert.vegalite_to_svg(json.dumps(outputs[VEGA_LITE], allow_nan=False)), "html.parser"
    ).text


def test_a_traces_chart_draws_and_leaves_the_users_own_charts_alone():
    chart = topklab.trace(X, 4).chart(2)
    assert isinstance(chart, alt.VConcatChart) and "row 2 of 4" in drawn(chart.properties(spacing=5))
    assert "text/html" in shown(alt.Chart(pd.DataFrame({"a": [1]})).mark_bar())
    with alt.renderers.enable("json"):
        assert "application/json" in shown(chart)


def test_bench_shows_a_chart_and_stays_a_dataframe():
    samples = topklab.bench(X, 4, device="cpu", samples=3)
    assert isinstance(samples, pd.DataFrame) and samples.attrs["topklab"]
    assert "microseconds per call" in drawn(samples) and "median" in shown(samples)["text/plain"]
    assert "<table" in shown(samples.head())["text/html"]
    del samples["status"]
    assert "<table" in shown(samples)["text/html"]


def test_a_contestant_without_a_time_keeps_its_place_and_a_note_says_why():
    def broken(x, k):
        raise RuntimeError("<b>no luck")

    functions = {"smallest": lambda x, k: x.topk(k, largest=False), "broken": broken}
    samples = topklab.bench(X, 4, fn=functions, device="cpu", samples=2)
    for chart in (samples, topklab.charts.medians.medians(samples[samples.status != "ok"])):
        assert "smallest has no time (wrong result): " in drawn(chart) and "<b>no luck" in drawn(chart)


def test_explain_shows_a_table_and_says_when_the_gpu_is_only_assumed():
    explained = topklab.explain(X, 4)
    table = BeautifulSoup(shown(explained)["text/html"], "html.parser")
    lines = {line.th.text: line.td.text for line in table("tr")}
    assert lines["Problem"] == "top 4 of 4 x 64 float32" and lines["radix"] == explained.others["radix"]
    assert "H100" in lines["GPU"] and "assumed" in lines["GPU"] and "assumed" in repr(explained)
    assert "assumed" not in repr(topklab.explain(X, 4, device=A100))
    assert "<table" in shown(topklab.argmax.explain(X, -1))["text/html"]
