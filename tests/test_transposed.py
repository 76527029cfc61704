"""Plans that select from a transposed copy. test_sieve_kernels.py runs them on every kind of values."""

import pytest
import torch

import topklab
from tests.boundaries import problem_of
from tests.inputs import make
from tests.oracle import check
from topklab.calls.pieces import problem_and_pieces
from topklab.core.device import H100
from topklab.core.problem import describe
from topklab.dispatch import tunings
from topklab.dispatch.choice import candidates_of, choose
from topklab.kernels.sieve.plan_types import BinnedRows, Columns, LargeK, ShortRows, Transposed
from topklab.kernels.sieve.variants import SIEVE

PLAN = Transposed(BinnedRows(64, 32))
N, K = 131, 70  # Both end inside a tile.
VIEWS = {  # of a [3, N, 90] tensor, each with its axis
    "three tiles of rows": (lambda x: x[0], 0),
    "a middle axis": (lambda x: x[:, :, :37], 1),
    "gaps between rows": (lambda x: x[1, :, 1::2], 0),
    "one row": (lambda x: x[2, :, 5], 0),
    "contiguous outputs": (lambda x: x[:, :, :21].mT, 2),
    "the same row many times": (lambda x: x[0, :, :1].expand(N, 40), 0),
}


@pytest.mark.sanitize
@pytest.mark.parametrize("index_dtype", [torch.int64, torch.int32], ids=str)
@pytest.mark.parametrize("name", VIEWS)
def test_any_layout_of_rows(real_kernels, name, index_dtype):
    view, dim = VIEWS[name]
    x = view(make("specials", (3, N, 90)).to(real_kernels))
    assert check("sieve", x, K, dim, plan=PLAN, index_dtype=index_dtype)


def test_contiguous_outputs_need_no_last_launch():
    x = torch.empty(N, 90, device="meta")
    kernels = [[s.label for s in SIEVE.sources(describe(*call), PLAN, False)] for call in ((x, K, 0), (x.T, K, 1))]
    assert kernels == [["transpose_rows", "binned_rows", "transpose_winners"], ["transpose_rows", "binned_rows"]]


@pytest.mark.sanitize
def test_the_plan_inside_keeps_its_own_scratch_memory(real_kernels):
    x = make("few_values", (3001, 3), torch.bfloat16).to(real_kernels)
    assert check("sieve", x, 2000, 0, plan=Transposed(LargeK(2, 2, 2500, 0, 0)))


@pytest.mark.gpu
def test_indices_alone_of_a_transposed_view():
    scores = make("normal", (N, 90)).cuda().T
    offsets = torch.arange(90, device="cuda") * 1000
    expected = scores.topk(K).indices.sort().values + offsets[:, None]
    assert torch.equal(topklab.topk_indices(scores, K, offsets=offsets, plan=PLAN).sort().values.long(), expected)


@pytest.mark.parametrize(
    ("problem", "plan", "message"),
    [
        (problem_of(90, N, K), PLAN, "contiguous already"),
        (problem_of(90, N, K, 0, lengths_dtype=torch.int32), PLAN, "full length"),
        (problem_of(2, 2**30 + 1, K, 0), PLAN, "at most 2^30"),
        (problem_of(90, N, K, 0), Transposed(Columns(4)), "on_copy must be"),
        (problem_of(90, N, K, 0), Transposed(PLAN), "on_copy must be"),
        (problem_of(90, N, K, 0), Transposed(ShortRows(4, 4, 4)), "must cover the row"),
    ],
)
def test_a_plan_that_cannot_run_is_refused(problem, plan, message):
    assert message in SIEVE.validate(problem, plan, H100).reason


@pytest.mark.parametrize("k", range(2600, 3800, 100))
def test_a_reordered_view_has_room_to_stage_its_outputs(k):
    x = torch.empty(2, 4, 65536, 128, device="meta").permute(1, 0, 3, 2)
    problem, pieces = problem_and_pieces(x, k, 3)
    scratch_bytes = SIEVE.program(problem, SIEVE.plan(problem, H100), False).scratch_bytes
    assert pieces and scratch_bytes + problem.output_bytes < 0.05 * x.nbytes + 8 * problem.output_bytes + 2**21


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("n", [20000, 32768, 65536, 80000, 100000])
def test_more_winners_never_lose_the_copy(n, dtype):
    plans = (SIEVE.plan(problem_of(64, n, k, 0, dtype), H100) for k in range(500, n, 250))
    is_transposed = [isinstance(plan, Transposed) for plan in plans]
    assert is_transposed == sorted(is_transposed) and is_transposed[-1]


def test_the_autotuner_varies_the_plan_inside_and_its_rival():
    families = [type(plan) for plan in candidates_of(SIEVE, problem_of(2048, 4096, 1024, dim=0), H100)]
    assert families[0] is Transposed and families.count(Transposed) > 1 and families.count(Columns) > 1


def test_a_tuning_keeps_the_plan_inside(tmp_path, monkeypatch):
    monkeypatch.setenv("TOPKLAB_TUNINGS", str(tmp_path))
    problem, plan = problem_of(2048, 4096, 1024, dim=0), Transposed(BinnedRows(1024, 4))
    tunings.store(problem, H100, [tunings.Winner("sieve", 9.0, tunings.encode(plan))])
    assert choose(problem, H100).plan == plan != SIEVE.plan(problem, H100)


def test_a_trace_is_that_of_the_plan_inside_and_can_be_saved(tmp_path):
    x = make("normal", (N, 5))
    trace = topklab.trace(x, K, 0, plan=PLAN)
    assert trace.steps == topklab.trace(x.T.contiguous(), K, plan=PLAN.on_copy).steps
    trace.save(tmp_path / "trace.json")
    assert topklab.load_trace(tmp_path / "trace.json").plan == PLAN
