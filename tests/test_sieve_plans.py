"""The sieve's plans, on GPUs that need not be present."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import topklab
from tests.boundaries import problem_of
from tests.inputs import make
from topklab.core.device import A100, H100, L4
from topklab.core.keys import DTYPES
from topklab.kernels.sieve.launch import program
from topklab.kernels.sieve.records import Bound, Ranking, Survivors
from topklab.kernels.sieve.shapes import Columns, LargeK, LongRows, ShortRows
from topklab.kernels.sieve.variants import SIEVE


def log_uniform(most):
    return st.integers(0, most.bit_length() - 1).flatmap(lambda bits: st.integers(1 << bits, min(most, 2 << bits)))


@st.composite
def problems(draw):
    n = draw(log_uniform(2**35))
    rows, k = draw(log_uniform(2**35 // n)), draw(log_uniform(n))
    index_dtype = draw(st.sampled_from([torch.int64, torch.int32][: 1 + (n <= 2**31)]))
    dim, dtype = draw(st.sampled_from([-1, 0])), draw(st.sampled_from(DTYPES))
    return problem_of(rows, n, k, dim, dtype, sorted=draw(st.booleans()), index_dtype=index_dtype)


@pytest.mark.parametrize("gpu", [H100, A100, L4], ids=lambda gpu: gpu.arch)
@settings(max_examples=600)
@given(problem=problems())
def test_every_problem_has_a_plan_that_the_gpu_can_run_within_the_scratch_limit(gpu, problem):
    plan = SIEVE.plan(problem, gpu)
    assert SIEVE.objection(problem, plan, gpu) is None
    stages, buffers = program(problem, plan, False)
    assert sum(buffers) < 0.05 * problem.input_bytes + 8 * problem.output_bytes + 2**21 - 4096
    assert all(0 < stage.grid < 2**31 and stage.shared_bytes <= gpu.shared_per_block for stage in stages)
    assert gpu.has_clusters or all(stage.cluster == 1 for stage in stages)


@pytest.mark.parametrize(
    ("problem", "family"),
    [
        (problem_of(16384, 256, 8), ShortRows),
        (problem_of(4096, 16384, 256), LongRows),
        (problem_of(1, 2**32 + 5, 8, dtype=torch.float16), LongRows),
        (problem_of(16384, 4096, 8, dim=0), Columns),
        (problem_of(1, 2**26, 65536), LargeK),
    ],
)
def test_each_regime_has_its_family(problem, family):
    assert isinstance(SIEVE.plan(problem, H100), family)


@pytest.mark.parametrize("kind", ["normal", "ascending", "descending", "equal", "few_values", "masked", "narrow"])
@pytest.mark.parametrize(
    ("n", "k"), [(8192, 64), (25200, 300), (50257, 1), (65536, 2048), (151936, 20), (300000, 9000)]
)
def test_the_guess_holds_on_common_data(kind, n, k):
    trace = topklab.trace(make(kind, (3, n)), k)
    assert all(step.count >= k and not step.reread for step in trace.of(Survivors))


def test_the_records_of_a_small_example():
    x = torch.tensor([3, 9, 1, 9, 4, 7, 0, 8] + [0] * 8, dtype=torch.int32)
    trace = topklab.trace(x, 2, plan=ShortRows(team=4, each=4, slots_each=1))  # each lane holds four neighbours
    assert trace.steps == (Bound(0, 0, 8, None), Survivors(0, 0, 3, False), Ranking(0, (1, 3)))
