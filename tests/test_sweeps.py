"""The datacenter, landscape and heuristics studies: their cases, the sweep, and conclusions from known times."""

import dataclasses
from unittest import mock

import pandas as pd
import pytest
from typer.testing import CliRunner

from tests.timing_support import on_cpu
from topklab.cli import app
from topklab.core.device import H100
from topklab.lab import studies
from topklab.lab.bench import timing
from topklab.lab.bench.records import case_record
from topklab.lab.bench.runs import Run
from topklab.lab.bench.sources import obtain_cases
from topklab.lab.bench.sweep import sweep
from topklab.lab.display import Verdict
from topklab.lab.studies import datacenter, heuristics, landscape
from topklab.lab.studies.heuristics.findings import Heuristics
from topklab.lab.studies.landscape.findings import Landscape


def run_of(listed, microseconds):
    """A run of these cases in which a contestant takes `microseconds(name, workload)`, or sits out if that is None."""
    records = [
        case_record(c.workload, c.distribution, c.sorted, contestant)
        | {"microseconds": taken, "implementation": "aten"}
        for c in listed
        for contestant in c.line_up(c.workload, H100)
        if (taken := microseconds(contestant.name, c.workload))
    ]
    return Run(pd.DataFrame(records), {"gpu": dataclasses.asdict(H100)})


def small_landscape(variants="register", gate_rows="4 512"):
    return landscape.list_cases("2", "64 256", "8", variants, "", gate_rows, "64 256 2048", "16 512")


def test_regret_is_against_the_planners_own_best_and_the_slot_rule_is_judged_on_both_sides():
    times = {"looped/0": 30, "looped/1": 20, "sieve/0": 5, "floor": 1, "scalar": 100}
    listed = heuristics.list_cases("4096x2048,k=8", "", False, "2 20", "1")
    study = Heuristics(run_of(listed, lambda name, w: 15 * w.k if name == "vector" else times.get(name, 40)))
    assert dict(zip(study.choices.planner, study.choices.over_best, strict=True)) == {
        "sieve": 1,
        "looped": 1.5,
        "persistent": 1,
        "cooperative": 1,
    }
    assert "3.0x, against the 2.4x claimed" in repr(study.verdict())
    assert "faster width in 4 of 4 shapes" in repr(study.verdict())


@pytest.mark.parametrize("regime", ["slots", "planners"])
def test_half_of_the_heuristics_is_still_shown(regime):
    listed = heuristics.list_cases("4096x2048,k=8", "", False, "2", "1")
    study = Heuristics(run_of([c for c in listed if c.workload.regime == regime], lambda *_: 10))
    parts = (study.verdict(), study.regrets(), study.misses(), study.budgets())
    assert ("No planner was timed" in " ".join(map(repr, parts))) == (regime == "slots")


def test_a_stored_run_gives_the_same_verdict(tmp_path):
    run = run_of(small_landscape(), lambda name, w: len(name))
    run.manifest["format_version"] = 1
    run.save(path := tmp_path / "run.parquet")
    assert repr(Landscape(Run.load(path)).verdict()) == repr(Landscape(run).verdict())


def test_a_sweep_checks_results_drops_the_outpaced_and_can_be_read_back(tmp_path):
    def samples(replays, *_):
        return [[5000.0 if place == 1 else 10.0] for place in range(len(replays))]  # the variant follows the engine

    with on_cpu(), mock.patch.object(timing, "samples_in_turn", samples):
        listed = small_landscape(gate_rows="1")
        run = sweep(listed[:2])
    assert run.samples.status[run.samples.contestant == "register"].tolist() == ["ok", "unsupported"]
    assert set(run.samples.status[run.samples.contestant != "register"]) == {"ok"}
    run.save(path := tmp_path / "run.parquet")
    part = obtain_cases("landscape", listed[1:], str(path))
    assert set(part.run.samples.workload) == {"2x256,k=8"}
    assert f"lacks {len(listed) - 2} of the {len(listed) - 1} cases" in repr(part.provenance)
    with pytest.raises(ValueError, match="none of these cases of the datacenter study"):
        obtain_cases("datacenter", datacenter.list_cases(), str(path))


@pytest.mark.parametrize(
    ("study", "parameters", "message"),
    [
        ("datacenter", {"ks": "2, 4"}, "ks takes positive whole numbers"),
        ("datacenter", {"ks": "2048"}, "k of at most 1024"),
        ("datacenter", {"n": 0}, "n takes positive"),
        ("datacenter", {"distributions": "flat"}, "unknown distribution 'flat'"),
        ("landscape", {"lengths": "4"}, "no cell of the grid"),
        ("landscape", {"variants": "quick"}, "unknown variant 'quick'"),
        ("heuristics", {"workloads": "big"}, "unknown workload 'big'"),
    ],
)
def test_a_bad_parameter_is_refused_by_name(study, parameters, message):
    with pytest.raises(ValueError, match=message):
        getattr(studies, study).list_cases(**parameters)


def test_record_refuses_an_unknown_study():
    result = CliRunner().invoke(app, ["record", "sped"])
    assert (result.exit_code, "unknown study 'sped'" in result.output) == (2, True)


def test_a_verdict_keeps_its_text_as_text():
    assert Verdict("a <b>", "c_d")._repr_markdown_() == "**a \\<b\\>**\n\nc\\_d"
