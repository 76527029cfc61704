"""The datacenter study: its conclusions from known times, from the recordings, and from a released recording."""

import dataclasses

import pandas as pd
import pytest
import torch

from topklab.core.device import H100
from topklab.lab.bench.records import case_record
from topklab.lab.bench.runs import Run
from topklab.lab.studies import datacenter
from topklab.lab.studies.datacenter import Datacenter, counting, kernels

CUB_MICROSECONDS = 700
# A form's time is a constant plus a cost for each slot.
LADDER = {
    kernels.AS_PUBLISHED: (400, 20),
    kernels.CORRECTED: (400, 22),
    kernels.SHARED_ATOMICS: (400, 10),
    kernels.VECTOR_LOADS: (300, 10),
    kernels.READ_LAST_SLOT: (300, 5),
    "floor": (300, 0),
}


def ladder_times(name, case):
    constant, per_slot = LADDER.get(name, (CUB_MICROSECONDS, 0))
    return constant + per_slot * case.workload.k


def run_of(microseconds=ladder_times, **parameters):
    """A run in which a contestant takes `microseconds(name, case)`, or fails if that is None."""
    records = []
    for case in datacenter.list_cases(**parameters):
        counts = dict.fromkeys([*counting.COUNTERS, counting.IMPROVED_COUNTER], case.workload.k * 10**6)
        for contestant in case.line_up(case.workload, H100):
            taken = microseconds(contestant.name, case)
            outcome = {"microseconds": float(taken or "nan"), "status": "ok" if taken else "failed"}
            records.append(case_record(case.workload, case.distribution, case.sorted, contestant) | counts | outcome)
    return Run(pd.DataFrame(records), {"gpu": dataclasses.asdict(H100)})


def everything(study):
    """All the text and tables of the notebook."""
    ladder = study.ladder
    parts = [study.verdict(), study.published_table(), study.reproduction(), study.room(), study.ends_of_gain()]
    parts += [study.other_inputs(16), study.why(), study.atomics()]
    parts += [ladder.times("float32"), ladder.savings(), ladder.limits(), ladder.advice()]
    return "\n".join(map(repr, parts))


@pytest.fixture(scope="module")
def study():
    return Datacenter([run_of()])


def test_the_verdict_is_about_the_published_form_in_both_dtypes(study):
    answer, *grounds = study.verdict().paragraphs
    assert answer.startswith("Only for small k.")
    assert "as published beats CUB up to k=12 in float32 and up to k=12 in float64 on the H100" in answer
    assert "-37% on the H100; the proposal has -44%" in grounds[0]
    assert "We wrote the code from a description" in grounds[-1]


def test_the_costs_come_from_the_times(study):
    assert "400 µs plus 22.0 µs per million (R² = 1.000), which meets CUB's time at 14" in repr(study.why())
    assert "no kernel can save more than 57%" in repr(study.room())
    assert study.published_table().rows[0][:5] == ["float32", "RTX PRO 6000", "the authors'", "1370", "-44.3%"]
    assert study.reproduction().rows[2][:3] == ["H100, float32", "deviation", f"{440 / 700 / (515 / 707) - 1:+.1%}"]


def test_each_step_is_set_against_the_step_before_it(study):
    at_k_2 = {row[0]: row[4] for row in study.ladder.savings().rows}
    assert [*at_k_2.values()] == ["+1%", "-5%", "-24%", "-3%"]  # of 440, 444, 420, 320 and 310 microseconds
    limits = [row[2] for row in study.ladder.limits().rows[:5]]
    assert limits == [f"up to k={k}" for k in (12, 12, 24, 32, 64)]


def test_the_advice_follows_the_times(study):
    sentinel, atomic, further = study.ladder.advice().paragraphs
    assert sentinel.startswith("Fill the slots with 0")
    assert atomic.startswith("Use atomicMax_block") and "beats CUB up to k=24 in float32" in atomic
    assert "beats CUB up to k=64 in float32" in further

    def otherwise(name, case):
        slowed = name == kernels.SHARED_ATOMICS or (name in LADDER and case.distribution == "ascending")
        return ladder_times(name, case) * (10 if slowed else 1)

    _, atomic, _, warning = Datacenter([run_of(otherwise)]).ladder.advice().paragraphs
    assert atomic.startswith("Keep atomic_ref")
    assert "On ascending values it takes up to 5.4 times CUB's time (k=16, H100)" in warning


@pytest.mark.parametrize(
    ("ks", "taken", "answer"),
    [
        ("2 64", 100, "Yes, in every case that ran"),
        ("2 64", 900, "No, in no case that ran"),
        ("128", 100, "No k in the published range ran"),
        ("2 64", None, "The cascade was not timed"),
    ],
)
def test_the_answer_follows_the_times(ks, taken, answer):
    run = run_of(lambda name, case: taken if name == kernels.AS_PUBLISHED else 700, ks=ks)
    assert repr(Datacenter([run]).verdict()).startswith(answer)


def test_nothing_is_concluded_from_what_did_not_run():
    short = Datacenter([run_of(ks="2 4", distributions="normal", lengths="65536", n=2**20)])
    assert "up to k=4 (the largest that ran)" in short.verdict().paragraphs[0]
    assert "None of these cases has a time of the proposal's own code" in everything(short)
    assert "Do not choose it by k alone" not in everything(short)

    without_cub = Datacenter([run_of(lambda name, case: None if name == kernels.CUB else 500, ks="2")])
    assert "No advice follows" in everything(without_cub)
    assert "beats CUB" not in everything(without_cub)


def test_every_table_says_whose_code_ran(study):
    tables = [study.published_table(), study.reproduction(), study.ends_of_gain(), study.other_inputs(16)]
    tables += [study.atomics(), study.ladder.times("float64"), study.ladder.savings(), study.ladder.limits()]
    for table in tables:
        assert "our copy" in repr(table)


def test_a_released_recording_is_labelled_as_the_improved_form_that_it_timed():
    samples = run_of(ks="2 16 64").samples.drop(columns=counting.IMPROVED_COUNTER)
    samples = samples[~samples.contestant.isin([*kernels.STEPS][2:])]
    released = {kernels.AS_PUBLISHED: "the published sentinel", kernels.CORRECTED: "the lowest sentinel"}
    samples = samples.assign(implementation=samples.contestant.map(released).fillna(""))
    study = Datacenter([Run(samples, {"gpu": dataclasses.asdict(H100)})])
    assert not study.entries.contestant.isin(released).any()
    assert set(study.cascade.gpu) == {"H100, improved form"}
    assert repr(study.verdict()).startswith("The cascade as published did not run")
    assert "our copy" not in everything(study) and "No advice follows" in everything(study)


@pytest.mark.gpu
def test_the_counts_of_a_row_that_is_inserted_whole():
    n, k = 1000, 4  # each thread has at most one element, and inserts it
    counts = counting.count_atomics(torch.randn(1, n, device="cuda"), k)
    assert counts["shared_atomics"] == n * k >= counts[counting.IMPROVED_COUNTER] >= k * k
    assert 32 * k <= counts["warp_atomics"] <= n * k
    assert counts["global_atomics"] > 0 == counts["global_atomics"] % (k * (k + 1) // 2)
