"""The sieve's plans, on GPUs that need not be present."""

import dataclasses
import json

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import topklab
from tests.boundaries import problem_of
from tests.inputs import make
from topklab.core.device import A100, H100, L4
from topklab.core.keys import DTYPES
from topklab.dispatch import tunings
from topklab.dispatch.choice import choose
from topklab.kernels.sieve.launch import program
from topklab.kernels.sieve.plan_types import BinnedRows, Columns, LargeK, LongRows, ShortRows, Sieve, Transposed
from topklab.kernels.sieve.records import BlockBounds, Bound, Ranking, Survivors
from topklab.kernels.sieve.variants import SIEVE
from topklab.lab.studies.shapes.hard_rows import smooth_rows
from topklab.runtime.cache import compiled


def log_uniform(most):
    return st.integers(0, most.bit_length() - 1).flatmap(lambda bits: st.integers(1 << bits, min(most, 2 << bits)))


@st.composite
def problems(draw):
    n = draw(log_uniform(2**35))
    rows, k = draw(log_uniform(2**35 // n)), draw(log_uniform(n))
    index_dtype = draw(st.sampled_from([torch.int64, torch.int32][: 1 + (n <= 2**31)]))
    dim, dtype = draw(st.sampled_from([-1, 0])), draw(st.sampled_from(DTYPES))
    problem = problem_of(rows, n, k, dim, dtype, sorted=draw(st.booleans()), index_dtype=index_dtype)
    form = draw(st.sampled_from(["dense", "dense", "ragged", "segments"]))
    if form == "segments" and dim == -1:
        problem = dataclasses.replace(problem, strides=problem.strides._replace(outer=0), starts_dtype=torch.int64)
    return problem if form == "dense" else dataclasses.replace(problem, lengths_dtype=torch.int32)


@pytest.mark.parametrize("gpu", [H100, A100, L4], ids=lambda gpu: gpu.arch)
@settings(max_examples=600)
@given(problem=problems())
def test_every_problem_has_a_plan_that_the_gpu_can_run_within_the_scratch_limit(gpu, problem):
    plan = SIEVE.plan(problem, gpu)
    assert SIEVE.validate(problem, plan, gpu) is None
    stages, scratch_bytes, _ = program(problem, plan, False)
    assert scratch_bytes < 0.05 * problem.input_bytes + 8 * problem.output_bytes + 2**21 - 4096
    assert all(0 < stage.grid < 2**31 and stage.shared_bytes <= gpu.shared_per_block for stage in stages)
    assert gpu.has_clusters or all(stage.cluster == 1 for stage in stages)


@pytest.mark.parametrize(
    ("problem", "family"),
    [
        (problem_of(16384, 256, 8), ShortRows),
        (problem_of(4096, 16384, 256), LongRows),
        (problem_of(32768, 1024, 128), ShortRows),
        (problem_of(32768, 1024, 128, sorted=False), BinnedRows),
        (problem_of(8, 1024, 128), BinnedRows),
        (problem_of(8, 256, 128), ShortRows),
        (problem_of(200, 8192, 32), BinnedRows),
        (problem_of(4096, 8192, 32), LongRows),
        (problem_of(4096, 8192, 200, dtype=torch.bfloat16, sorted=False), LongRows),
        (problem_of(512, 65536, 5100), BinnedRows),
        (problem_of(64, 262144, 8192), LargeK),
        (problem_of(1, 65536, 8192), LargeK),
        (problem_of(1, 65536, 8192, sorted=False), BinnedRows),
        (problem_of(1024, 8192, 16, dtype=torch.float64), BinnedRows),
        (problem_of(30000, 2200, 1700, dtype=torch.int8, sorted=False), BinnedRows),
        (problem_of(1, 2**32 + 5, 8, dtype=torch.float16), LongRows),
        (problem_of(16384, 4096, 8, dim=0), Columns),
        (problem_of(2048, 4096, 513, dim=0), Columns),
        (problem_of(2048, 4096, 1025, dim=0), Transposed),
        (problem_of(2048, 4096, 1025, dim=0, lengths_dtype=torch.int32), Columns),
        (problem_of(512, 65536, 2048, dim=0), Columns),  # A copy would take more scratch memory than is allowed.
        (problem_of(512, 65536, 4096, dim=0), Transposed),
        (problem_of(64, 65536, 8193, dim=0), Transposed),  # Its LargeK fits only with a smaller capacity.
        (problem_of(4096, 16384, 1000), BinnedRows),
        (problem_of(1, 2**26, 65536), LargeK),
    ],
)
def test_each_regime_has_its_family(problem, family):
    assert isinstance(SIEVE.plan(problem, H100), family)


@pytest.mark.parametrize(
    ("problem", "rounds", "copies"),
    [
        (problem_of(1024, 16384, 4096), 1, 1),
        (problem_of(1024, 16384, 4097), 2, 1),
        (problem_of(1024, 16384, 8192), 1, 1),
        (problem_of(1024, 16384, 8193), 3, 1),
        (problem_of(1024, 8192, 4097, dtype=torch.float64), 3, 1),
        (problem_of(24, 8192, 4096), 4, 4),
        (problem_of(64, 32768, 32768), 6, 2),
        (problem_of(24, 8192, 4096, sorted=False), 1, 1),
    ],
)
def test_winners_are_sorted_in_rounds_if_they_are_too_many_or_sms_are_idle(problem, rounds, copies):
    plan = SIEVE.plan(problem, H100)
    assert (plan.rounds, plan.copies) == (rounds, copies)


@pytest.mark.parametrize(
    ("edit", "options", "message"),
    [
        ({"rounds": 65}, {}, "from 1 to 64"),
        ({"rounds": 2}, {}, "at most 2048 winners at once"),
        ({"rounds": 16}, {}, "at least 256 winners"),
        ({"copies": 3}, {}, "power of two that divides rounds"),
        ({"copies": 0}, {}, "power of two that divides rounds"),
        ({"cluster": 2}, {}, "cannot have a cluster"),
        ({}, {"sorted": False}, "only for sorted winners"),
        ({}, {"lengths_dtype": torch.int32}, "rows of full length"),
    ],
    ids=str,
)
def test_rounds_that_cannot_run_are_refused(edit, options, message):
    plan = BinnedRows(256, 32, rounds=6)
    assert SIEVE.validate(problem_of(4, 8000, 4000), plan, H100) is None
    refusal = SIEVE.validate(problem_of(4, 8000, 4000, **options), dataclasses.replace(plan, **edit), H100)
    assert message in refusal.reason


def test_rounds_must_hold_the_row_even_if_all_of_it_wins():
    """A single sort needs no histogram then, and so may take a row that it cannot hold."""
    assert SIEVE.validate(problem_of(1, 500, 500), BinnedRows(64, 4), H100) is None
    assert "must cover the row" in SIEVE.validate(problem_of(1, 1700, 1700), BinnedRows(64, 8, rounds=4), H100).reason


@pytest.mark.parametrize("kind", ["normal", "ascending", "descending", "equal", "few_values", "masked", "narrow"])
@pytest.mark.parametrize(
    ("n", "k"), [(8192, 64), (25200, 300), (50257, 1), (65536, 2048), (151936, 20), (300000, 9000)]
)
def test_the_guess_holds_on_common_data(kind, n, k):
    trace = topklab.trace(make(kind, (3, n)), k)
    assert all(step.count >= k and not step.reread for step in trace.of(Survivors))


@pytest.mark.parametrize("n", range(8000, 8400, 40))
def test_the_guess_holds_on_sorted_rows_wherever_their_last_stratum_ends(n):
    plan = SIEVE.plan(problem_of(4096, n, 32), H100)
    rising = torch.arange(n, dtype=torch.float32).expand(20, n)
    assert not any(step.reread for step in topklab.trace(torch.cat([rising, -rising]), 32, plan=plan).of(Survivors))


@pytest.mark.parametrize("period", [48, 144, 240, 256, 720, 1000])
def test_no_period_hides_from_the_sample(period):
    """A stratum of this plan is 720 elements long, so a run at a fixed place would miss the peaks of most of these."""
    torch.manual_seed(0)
    x = smooth_rows(40, 131072, "periodic", torch.device("cpu"), period)
    trace = topklab.trace(x, 512, plan=LongRows(Sieve(512, 2662, sample_every=45, sample_rank=29)))
    assert sum(step.reread for step in trace.of(Survivors)) <= 8


def test_the_large_k_kernels_compile():
    problems = (
        problem_of(12, 10**6, 500000, dim=0, dtype=torch.bfloat16),
        problem_of(999, 19000, 15000, dtype=torch.int64, sorted=False),
        problem_of(1, 2**26, 65536, dtype=torch.float64),
    )
    sources = {source for p in problems for source in SIEVE.sources(p, SIEVE.plan(p, A100), False)}
    steps = {"sample", "filter", "rank_buckets", "reset", "select_digit", "select_in_block"}
    steps |= {"count_digits", "scan_counts", "scatter_by_digit", "transpose"}
    assert {compiled(source, A100.arch).name for source in sources} == {f"large_k_{step}" for step in steps}


@pytest.mark.parametrize(
    ("problem", "stored", "plan"),
    [
        (
            problem_of(1, 151936, 20),
            {
                "type": "LongRows",
                "fields": {
                    "sieve": {"threads": 512, "capacity": 2048, "sample_every": 21, "sample_rank": 18, "cluster": 4},
                    "parts": 1,
                    "merge": None,
                },
            },
            LongRows(Sieve(512, 2048, 21, 18, 4)),
        ),
        (
            problem_of(1, 10**6, 9000),
            {
                "type": "LargeK",
                "fields": {"parts": 99, "select_parts": 9, "capacity": 30000, "sample_every": 61, "sample_rank": 180},
            },
            LargeK(99, 9, 30000, 61, 180),
        ),
    ],
)
def test_tunings_of_an_earlier_release_still_apply(problem, stored, plan, tmp_path, monkeypatch):
    monkeypatch.setenv("TOPKLAB_TUNINGS", str(tmp_path))
    tunings.store(problem, H100, [tunings.Winner("sieve", 9.0, stored)])
    assert choose(problem, H100).plan == plan != SIEVE.plan(problem, H100)


def test_few_rows_are_held_and_an_edit_of_their_sample_streams_them():
    x = make("normal", (1, 151936))
    problem, held = problem_of(1, 151936, 50), topklab.explain(x, 50).plan
    edited = dataclasses.replace(held, sieve=dataclasses.replace(held.sieve, sample_every=31))
    assert [SIEVE.sources(problem, plan, False)[0].label for plan in (held, edited)] == ["held_rows", "long_rows"]
    assert torch.equal(topklab.topk(x, 50, plan=edited).indices, topklab.topk(x, 50, plan=held).indices)


def test_a_trace_of_an_earlier_release_keeps_its_plan(tmp_path):
    plan, path = LargeK(2, 2, 900, 0, 0), tmp_path / "trace.json"
    topklab.trace(make("normal", (1, 2000)), 900, plan=plan).save(path)
    stored = json.loads(path.read_text())
    del stored["trace"]["plan"]["fields"]["buckets"]
    path.write_text(json.dumps(stored))
    assert topklab.load_trace(path).plan == plan


def test_a_held_row_is_one_part_with_a_bound_per_block():
    trace = topklab.trace(torch.arange(256), 2, plan=LongRows(Sieve(32, 32, sample_every=1, sample_rank=2, cluster=2)))
    assert trace.steps == (
        BlockBounds(0, (126, 254), (126, 254)),
        Bound(0, 0, 126, 126),
        Survivors(0, 0, 4, False),
        Ranking(0, (255, 254)),
    )


def test_the_records_of_a_small_example():
    x = torch.tensor([3, 9, 1, 9, 4, 7, 0, 8] + [0] * 8, dtype=torch.int32)
    trace = topklab.trace(x, 2, plan=ShortRows(team=4, each=4, slots_each=1))  # each lane holds four neighbours
    assert trace.steps == (Bound(0, 0, 8, None), Survivors(0, 0, 3, False), Ranking(0, (1, 3)))
