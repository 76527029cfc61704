"""The sweep over the planner's boundaries: its cases, what it concludes from known times, and its command."""

from unittest import mock

import pytest
import torch
from typer.testing import CliRunner

pytest.importorskip("pandas", reason="needs the `measure` extra")

from tests.timing_support import on_cpu
from topklab.cli import app
from topklab.core.device import H100
from topklab.dispatch.choice import candidates_of
from topklab.kernels.sieve.variants import SIEVE
from topklab.lab.bench.contestants import Contestant
from topklab.lab.bench.loop import Outcome
from topklab.lab.bench.records import case_record, sample_records, table_of
from topklab.lab.bench.runs import Run
from topklab.lab.bench.workloads import parse
from topklab.lab.studies.boundaries import Boundaries, cases, recording
from topklab.lab.studies.boundaries.cases import ABOVE, BELOW, GRID, Case


def kernels_of(case):
    return cases.sources_of(case.problem, SIEVE.plan(case.problem, H100))


def record(path):
    return CliRunner().invoke(app, ["record", "boundaries", "--out", str(path)], catch_exceptions=False)


@pytest.mark.parametrize("shape", ["16384x1024,k=1", "64x512,k=1", "2048x700,k=1,dim=0"])
def test_bisecting_finds_the_steps_that_trying_every_k_finds(shape):
    case = Case(parse(shape), sorted=True)
    kernels = [kernels_of(case.at(k, GRID)) for k in range(1, case.workload.n + 1)]
    changes = [k for k in range(1, case.workload.n) if kernels[k - 1] != kernels[k]]
    assert changes and cases.steps(case, H100) == changes


def test_every_family_is_a_default_and_a_rival_and_the_autotuner_tries_each_rival():
    defaults, rivals = set(), set()
    for case in cases.list_cases(H100):
        plans = cases.plans_of(case, H100)
        default, *others = (cases.family_of(case.problem, plan) for plan in plans)
        defaults.add(default)
        rivals.update(others)
        assert set(plans) <= set(candidates_of(SIEVE, case.problem, H100))
    families = {"ShortRows", "held LongRows", "streamed LongRows", "BinnedRows", "Columns", "Transposed", "LargeK"}
    assert defaults == families and rivals == families


def test_the_findings_from_known_times():
    times = {  # The default plan comes first. A plan without a time gave a wrong result.
        (GRID, 8): {"ShortRows": 10, "LargeK": 30},
        (GRID, 32): {"ShortRows": 40, "BinnedRows": 10, "LargeK": None},
        (BELOW, 10): {"ShortRows": 10},
        (ABOVE, 11): {"ShortRows": 11},
        (BELOW, 11): {"ShortRows": 12},
        (ABOVE, 12): {"LargeK": 24, "BinnedRows": 15},
    }
    records = []
    for (regime, k), plans in times.items():
        for number, (family, microseconds) in enumerate(plans.items()):
            contestant = Contestant(family, "variant" if number else "engine", mock.Mock())
            columns = case_record(parse(f"4x100,k={k}", regime), "normal", True, contestant)
            records += sample_records(
                columns, Outcome(microseconds=[microseconds]) if microseconds else Outcome("wrong")
            )
    found = Boundaries(Run(table_of(records), {}))
    assert repr(found.verdict()) == (
        "Over 2 cases, the default plan takes 2.00x the time of the quickest plan (geometric mean), and at "
        "worst 4.00x. One more winner costs more than 25% at 1 of the 2 places where it changes the kernels, and at "
        "most 100%."
    )
    assert found.worst_choices().rows[0] == ["4x100,k=32, sorted", "ShortRows, 40.0 µs", "BinnedRows, 10.0 µs", "4.00x"]
    assert found.steepest_steps().rows == [
        ["4x100,k=12, sorted", "ShortRows, 12.0 µs", "LargeK, 24.0 µs", "+100%", "BinnedRows, 15.0 µs"],
        ["4x100,k=11, sorted", "ShortRows, 10.0 µs", "ShortRows, 11.0 µs", "+10%", "the default"],
    ]


def test_the_command_compiles_ahead_and_gives_a_wrong_result_no_time(tmp_path, monkeypatch):
    monkeypatch.setattr(cases, "_SHAPES", {"": "2x40", ",dtype=bf16,dim=0": "3x12"})
    monkeypatch.setattr(recording, "compiled", compiled := mock.Mock())
    path = tmp_path / "boundaries.parquet"
    with on_cpu():
        result = record(path)
        assert result.exit_code == 0 and "Over 4 cases, the default plan takes 1.00x" in result.output
        assert set(Run.load(path).samples.role) == {"engine", "variant"}
        assert {"short_rows", "binned_rows"} <= {call.args[0].label for call in compiled.call_args_list}
        monkeypatch.setattr(recording, "topk", lambda x, k, dim, **_: torch.topk(x, k, dim, largest=False))
        result = record(path)
    samples = Run.load(path).samples
    assert result.exit_code == 1 and samples.microseconds[samples.regime == GRID].isna().all()


@pytest.mark.gpu
def test_a_small_sweep_on_the_gpu(tmp_path, monkeypatch):
    monkeypatch.setattr(cases, "_SHAPES", {"": "4x256"})
    result = record(tmp_path / "boundaries.parquet")
    assert result.exit_code == 0, result.output
    found = Boundaries(Run.load(tmp_path / "boundaries.parquet"))
    assert len(found.grid) == 4 and (found.grid.over_best >= 1).all()
