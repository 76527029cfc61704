"""The routing study. On the CPU its calls and checks are real, and only the clock is not."""

from unittest import mock

import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

from tests.timing_support import on_cpu
from topklab.cli import app
from topklab.lab.bench.runs import FORMAT_VERSION, Run
from topklab.lab.studies import routing
from topklab.lab.studies.routing import cases, contestants, findings


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("routing")
    with (
        on_cpu(),
        mock.patch.dict("os.environ", TOPKLAB_CACHE=str(folder)),
        mock.patch.multiple(cases, BATCHES=(1, 64, 70), MANY_ROWS=70),
        mock.patch.object(contestants, "backward"),
    ):
        result = CliRunner().invoke(app, ["record", "routing", "--out", str(folder / "run.parquet")])
    assert result.exit_code == 0, result.output
    return Run.load(folder / "run.parquet")


def test_routers_that_are_not_built_are_reported_so_and_nothing_is_concluded(run):
    study = routing.Routers(run)
    assert run.manifest["format_version"] == FORMAT_VERSION
    assert "does not compare them" in repr(study.verdict())
    assert study.times().header[2:] == ["topklab", "sglang_router", "trtllm_router", "triton_kernels", "torch", "floor"]
    assert study.times().rows[0] == ["gpt-oss", "1", "10.0", "not built", "not built", "not built", "10.0", "10.0"]
    assert study.times().rows[-1][:2] == ["DeepSeek-V3", "70"] and study.times().rows[-1][5] == "-"
    with mock.patch.object(findings, "MANY_ROWS", 70):
        assert [row[1:] for row in study.options().rows[:4]] == [["10.0", "10.0"]] * 4


def test_the_verdict_names_where_a_router_is_faster(run):
    ours = run.samples.query("contestant == 'topklab' and regime == 'route' and distribution == 'normal'")
    times = ours.rows.map({1: 5.0, 64: 9.9, 70: 20.0})
    rival = ours.assign(contestant="rival", role="peer", microseconds=times).query("n == 256")
    verdict = repr(routing.Routers(Run(pd.concat([run.samples, rival]), run.manifest)).verdict())
    assert "is 0.50x to 2.00x on DeepSeek-V3's layer, depending" in verdict
    assert verdict.endswith("in 1 of 3 cases, by up to 5.0 µs, on batches of 1.")


@pytest.mark.parametrize("layer", cases.LAYERS, ids=lambda layer: layer.name)
def test_the_judge_of_a_layer_finds_wrong_experts_and_wrong_weights(layer):
    torch.manual_seed(0)
    x = torch.randn(8, layer.router.experts).to(layer.router.dtype)
    bias = torch.randn(layer.router.experts) / 10 if layer.has_bias else None
    judge, (weights, experts) = contestants.LayerJudge(layer, x, bias), layer.eager(x, bias)
    others = (experts + 1) % layer.router.experts
    results = [
        (weights, experts),
        (layer.weights(x, others), others),
        (weights * 1.02, experts),
        (weights, experts * 0),
    ]
    assert [judge.fault(result, False, False) for result in results] == [
        None,
        "not the best experts",
        "not the weights of its experts",
        "an expert is out of range, or repeats",
    ]
