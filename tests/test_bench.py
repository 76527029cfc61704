"""topklab.bench, and comparing two runs."""

import time

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import topklab
from topklab.cli import app
from topklab.lab.bench.compare import Comparison
from topklab.lab.bench.runs import COLUMNS, Run


def by_sorting(x, k):
    values, indices = x.sort(descending=True, stable=True)
    return values[:, :k], indices[:, :k]


def outcomes(frame, column="status"):
    return dict(zip(frame.contestant, frame[column], strict=True))


def test_on_the_cpu_eager_calls_are_timed_and_the_frame_says_so():
    def sleepy(x, k):
        time.sleep(0.004)
        return by_sorting(x, k)

    state = torch.get_rng_state()
    frame = topklab.bench((2, 3, 40), 5, fn=sleepy, variants="sieve", peers="raft", device="cpu", samples=4)
    assert torch.equal(state, torch.get_rng_state())
    assert list(frame) == [*COLUMNS, "device"]
    assert (set(frame.timing), set(frame.device), set(frame.workload)) == ({"eager"}, {"cpu"}, {"6x40,k=5"})
    timed = frame[frame.status == "ok"]
    assert dict(timed.groupby("contestant").size()) == dict.fromkeys(["topklab", "sieve", "torch", "sleepy"], 4)
    assert timed.detail.str.contains("on the CPU").all()
    assert timed[timed.contestant == "sleepy"].microseconds.min() >= 4000
    assert outcomes(frame[frame.status != "ok"], "detail") == dict.fromkeys(["raft", "floor"], "it needs a GPU")


def test_only_a_right_function_gets_a_time(device):
    def refusing(x, k):
        raise NotImplementedError("not today")

    x = torch.randn(4, 50, generator=torch.Generator().manual_seed(0))
    kept = x.clone()
    functions = {
        "first": lambda x, k: x[:, :k],
        "in_place": lambda x, k: x.copy_(x.sort(descending=True).values)[:, :k],
        "short": lambda x, k: by_sorting(x, k - 1),
        "nothing": lambda x, k: None,
        "refusing": refusing,
        "values": lambda x, k: by_sorting(x, k)[0],
    }
    frame = topklab.bench(x, 5, fn=functions, device=device, samples=3)
    for _, part in frame[frame.role == "own"].groupby("timing"):
        assert [*outcomes(part).values()] == ["wrong", "wrong", "wrong", "failed", "unsupported", "ok"]
    assert frame.microseconds.notna().equals(frame.status == "ok")
    assert torch.equal(x, kept)


def test_an_array_of_integers_along_the_first_dimension():
    frame = topklab.bench(np.arange(60).reshape(10, 3, 2), 4, 0, False, device="cpu", samples=1)
    assert set(frame.workload) == {"6x10,k=4,dtype=int64,dim=0,largest=false"}
    assert outcomes(frame) == {"topklab": "ok", "torch": "ok", "floor": "unsupported"}


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        ((4, 2), {}, "1 <= k <= n"),
        ("4x9", {}, "or a shape"),
        ((4, 9, 4), {"dim": 1}, "first or the last dimension"),
        ((4, 9), {"timings": "hot"}, "unknown timing 'hot'"),
        ((4, 9), {"distribution": "all"}, "one distribution"),
        ((4, 9), {"dtype": torch.int32}, "pass a tensor"),
        ((4, 9), {"fn": {"torch": by_sorting}}, "'torch' is taken"),
        ((4, 9), {"samples": 0}, "at least 1"),
        (torch.zeros(4, 9), {"distribution": "equal"}, "a tensor brings its own"),
    ],
)
def test_a_bad_request_names_its_cause(x, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        topklab.bench(x, 3, **options)


@pytest.mark.gpu
def test_on_the_gpu_all_three_timings_come_back_and_a_function_that_waits_is_timed_eagerly():
    functions = {"sorting": by_sorting, "waiting": lambda x, k: by_sorting(x, k + int(x[0, 0].isnan()))}
    frame = topklab.bench((64, 4096), 8, fn=functions, variants="sieve")
    waiting = frame[frame.contestant == "waiting"]
    assert dict(zip(waiting.timing, waiting.status, strict=True)) == {"cold": "failed", "warm": "failed", "eager": "ok"}
    others = frame[frame.contestant != "waiting"]
    assert set(others.status) == {"ok"} and (others.microseconds > 0).all()
    assert others.groupby(["contestant", "timing"]).ngroups == 5 * 3
    assert set(frame.device) == {torch.cuda.get_device_name()}


@pytest.fixture(scope="module")
def timed():
    """A run of one case in which the engine has these samples."""
    frame = topklab.bench((2, 9), 1, device="cpu", samples=1)

    def run(times, **columns):
        engine = frame[frame.contestant == "topklab"]
        return Run(engine.iloc[[0] * len(times)].assign(microseconds=times, **columns), frame.attrs["topklab"])

    return run


@pytest.mark.parametrize(
    ("first", "second", "verdict"),
    [
        ([100, 101, 900], [90, 90, 91], "faster"),
        ([100, 100, 100], [104, 104, 104], "slower"),
        ([100, 100, 100], [102, 102, 102], "inconclusive"),  # within 3%
        ([2, 2, 2], [2.4, 2.4, 2.4], "inconclusive"),  # within 0.5 us
        ([60, 100, 140], [70, 110, 150], "inconclusive"),  # too scattered
        ([100], [50], "inconclusive"),  # no spread to judge by
    ],
)
def test_a_difference_counts_only_past_noise_and_spread(timed, first, second, verdict):
    assert Comparison(timed(first), timed(second)).cases.verdict.tolist() == [verdict]
    mirrored = {"faster": "slower", "slower": "faster"}.get(verdict, verdict)
    assert Comparison(timed(second), timed(first)).cases.verdict.tolist() == [mirrored]


def test_compare_reads_files_and_names_what_it_cannot_compare(timed, tmp_path, monkeypatch):
    def compare(*words):
        return CliRunner().invoke(app, ["compare", *words])

    monkeypatch.chdir(tmp_path)
    timed([20.0] * 3).save(tmp_path / "old")
    timed([10.0] * 3).save(tmp_path / "new")
    timed([np.nan], status="wrong").save(tmp_path / "broken")
    topklab.bench((2, 9), 1, device="cpu", samples=1).to_parquet("frame")
    shown = compare("old", "new").output
    assert "| 20.0     | 10.0      | 2.00x | faster" in shown and "faster in 1, slower in 0" in shown
    assert "In 1 it is wrong or fails" in compare("old", "broken").output
    assert "torch, eager: the second" in compare("frame", "frame", "--contestant", "all").output
    for words, message in (
        (("old", "h100"), "share no case"),
        (("old", "nwe"), "'nwe' is not a file"),
        (("old", "new", "--contestant", "raft"), "'raft' is not in both runs"),
    ):
        result = compare(*words)
        assert result.exit_code == 2 and message in result.output
