"""Each sieve kernel under plans that force its rare paths: in the emulator, and on a GPU."""

import pytest
import torch

import topklab
from tests.inputs import KINDS, make
from tests.oracle import assert_topk, check
from topklab.core.problem import describe
from topklab.kernels.layout import Tensors
from topklab.kernels.sieve.plan_types import (
    BinnedRows,
    Buckets,
    Columns,
    LargeK,
    LongRows,
    ShortRows,
    Sieve,
    SplitRows,
    Tiers,
    Transposed,
)
from topklab.kernels.sieve.records import Split, Survivors
from topklab.kernels.sieve.sizes import held_items_per_thread
from topklab.kernels.sieve.variants import SIEVE
from topklab.runtime.devices import device_of

F32, BF16, F16, F64, U8 = torch.float32, torch.bfloat16, torch.float16, torch.float64, torch.uint8
MERGE = Sieve(64, 256, 3, 20)
PRESAMPLED = Buckets(64, tiles=3, size=2000, most=3, groups=512, run=2, presampled=True, prefetched_bytes=4096)
CASES = {  # name: plan, n, k, dtype, largest, dim
    "short": (ShortRows(8, 32, 2), 252, 8, F32, True, 1),
    "short_packed": (ShortRows(4, 32, 2), 128, 7, BF16, False, 1),
    "short_more_groups": (ShortRows(8, 16, 2), 125, 13, F32, False, 1),
    "short_whole": (ShortRows(16, 4, 4), 61, 40, F32, True, 1),
    "short_strided_whole": (ShortRows(2, 4, 4), 7, 7, F64, True, 0),
    "held": (LongRows(Sieve(64, 256, 1, 20)), 1403, 20, F32, True, 1),
    "held_cluster": (LongRows(Sieve(64, 512, 1, 50, 4)), 7003, 50, BF16, False, 1),
    "held_overflow": (LongRows(Sieve(64, 60, 1, 50, 4)), 7003, 50, BF16, False, 1),
    "held_bytes": (LongRows(Sieve(32, 128, 1, 9)), 700, 9, U8, True, 1),
    "held_strided": (LongRows(Sieve(32, 128, 1, 20, 2)), 700, 20, F64, True, 0),
    "long": (LongRows(Sieve(64, 512, 7, 30)), 5003, 100, F32, True, 1),
    "long_bound_too_high": (LongRows(Sieve(64, 512, 7, 2)), 5003, 100, F32, True, 1),
    "long_overflow": (LongRows(Sieve(64, 512, 0, 0)), 5003, 384, F32, True, 1),
    "long_without_a_bound": (LongRows(Sieve(64, 512, 0, 0)), 501, 400, F32, True, 1),
    "long_bytes": (LongRows(Sieve(64, 512, 7, 30)), 5003, 100, U8, False, 1),
    "long_strided": (LongRows(Sieve(32, 128, 9, 10)), 1500, 10, F16, True, 0),
    "cluster": (LongRows(Sieve(64, 512, 13, 18, cluster=4)), 9001, 20, BF16, True, 1),
    "cluster_bound_too_high": (LongRows(Sieve(64, 512, 3, 1, cluster=2)), 6001, 50, BF16, True, 1),
    "cluster_overflow": (LongRows(Sieve(64, 100, 0, 0, cluster=2)), 3001, 50, BF16, True, 1),
    "parts": (LongRows(Sieve(64, 256, 5, 20), 9, MERGE), 9001, 40, F64, False, 1),
    "binned_warp": (BinnedRows(32, 32), 1000, 128, F32, True, 1),
    "binned_most_win": (BinnedRows(128, 12), 1403, 1000, F32, False, 1),
    "binned_cluster": (BinnedRows(64, 32, 4, 1024, 512), 7003, 300, BF16, True, 1),
    "binned_bytes": (BinnedRows(64, 8), 500, 77, U8, False, 1),
    "binned_cluster_strided": (BinnedRows(32, 16, 2), 700, 20, F64, True, 0),
    "binned_streams": (BinnedRows(64, 32, stream=Sieve(64, 512, 7, 30)), 5003, 100, F32, True, 1),
    "rounds": (BinnedRows(64, 32, rounds=4), 2001, 1700, F32, True, 1),
    "rounds_of_bytes": (BinnedRows(32, 32, rounds=5), 1000, 900, U8, False, 1),
    "rounds_in_copies": (BinnedRows(64, 32, prefetched_bytes=512, rounds=8, copies=4), 1403, 1403, BF16, False, 1),
    "rounds_strided": (BinnedRows(64, 16, rounds=4, copies=4), 900, 300, F64, True, 0),
    "columns": (Columns(4), 700, 8, F32, True, 0),
    "columns_parts": (Columns(4, 7, MERGE), 1500, 31, F32, True, 0),
    "columns_few_rows": (Columns(4, rows=4), 5003, 300, BF16, False, 0),
    "columns_wide_entries": (Columns(4, rows=8), 1500, 150, F64, True, 0),
    "transposed": (Transposed(BinnedRows(64, 32)), 1403, 150, F32, True, 0),
    "transposed_parts": (Transposed(LongRows(Sieve(64, 256, 5, 20), 3, MERGE)), 3001, 40, F64, False, 0),
    "transposed_bytes": (Transposed(BinnedRows(64, 8)), 500, 77, U8, False, 0),
    "large_k": (LargeK(3, 2, 4500, 17, 100, Buckets(64, 3, 170, 10, 256, 4)), 20001, 1000, F32, True, 1),
    "large_k_presampled": (LargeK(3, 2, 9000, 17, 250, PRESAMPLED), 20001, 2400, F32, True, 1),
    "large_k_bound_too_high": (LargeK(3, 2, 8000, 7, 5, Buckets(64, 2, 16, 50)), 9001, 2100, F32, True, 1),
    "large_k_overflow": (LargeK(3, 1, 300, 7, 400, Buckets(64, 1, 900, 4)), 9001, 300, F32, True, 1),
    "large_k_select": (LargeK(3, 2, 12000, 17, 300), 20001, 4200, F32, True, 1),
    "large_k_digits_of_the_row": (LargeK(2, 2, 6000, 0, 0), 9001, 5000, F32, True, 1),
    "large_k_one_digit": (LargeK(2, 2, 5000, 0, 0), 9001, 5000, U8, False, 1),
    "large_k_alone": (LargeK(1, 1, 2000, 0, 0), 3001, 2000, BF16, False, 1),
    "large_k_no_bound": (LargeK(1, 1, 2500, 0, 0), 2500, 2500, F64, False, 1),
    "large_k_strided": (LargeK(2, 2, 3500, 0, 0), 4001, 3000, F16, True, 0),
    "large_k_large_blocks": (LargeK(3, 2, 12000, 17, 300, Buckets(512, 5, 900, 12)), 20001, 4200, BF16, False, 1),
    # With 8 bytes a block of 64 threads holds 256 entries, so even the pieces of this one bucket do not fit.
    "large_k_one_bucket_no_bound": (LargeK(1, 1, 17001, 0, 0, Buckets(64, 40, 300, 1)), 17001, 8000, F64, False, 1),
    "large_k_buckets_strided": (LargeK(2, 2, 4200, 5, 400, Buckets(64, 2, 1000, 4)), 4001, 1500, F16, True, 0),
}


def case_on(where, name):
    plan, n, k, dtype, largest, dim = CASES[name]
    if "cluster" in name and not device_of(torch.device(where)).has_clusters:
        pytest.skip("this GPU has no clusters")
    kinds = KINDS if where == "cuda" or "large_k" not in name else ("normal", "specials", "equal")
    x = torch.cat([make(kind, (1, n), dtype) for kind in kinds])
    lengths = torch.tensor([n - 1, k - 1, n // 2, 0, k, n + 5, k + 1, 1, n // 3, 130])[: len(x)]
    return plan, (x if dim else x.T.contiguous()).to(where), k, dim, largest, lengths.to(where)


def takes_ragged_rows(name):
    return not name.startswith(("rounds", "transposed"))


@pytest.mark.sanitize
@pytest.mark.parametrize("name", CASES)
def test_forced_plans(real_kernels, name):
    plan, x, k, dim, largest, lengths = case_on(real_kernels, name)
    check("sieve", x, k, dim, largest, plan=plan)
    if takes_ragged_rows(name):
        check("sieve", x, k, dim, largest, sorted=False, plan=plan, lengths=lengths, index_dtype=torch.int32)


# The options need kernels of their own, and the emulator is slow to compile. So it takes one plan of each kind.
EMULATED_WITH_OPTIONS = ("short", "held_cluster", "long_overflow", "columns", "large_k_alone", "binned_cluster")


@pytest.mark.sanitize
@pytest.mark.parametrize("name", CASES)
def test_forced_plans_with_starts_by_magnitude(request, real_kernels, name):
    if real_kernels == "cpu" and name not in EMULATED_WITH_OPTIONS and not request.config.getoption("--emulate"):
        pytest.skip("the emulator takes this plan only with --emulate")
    plan, x, k, dim, largest, lengths = case_on(real_kernels, name)
    n = x.shape[dim]
    starts = torch.tensor([3, n - k - 1, -5, 7, n - 2, 1, n + 9, 0, n // 2, 13], device=real_kernels)[: len(lengths)]
    windows = {"lengths": lengths.int(), "starts": starts} if takes_ragged_rows(name) else {}
    check("sieve", x, k, dim, largest, plan=plan, magnitude=True, **windows)


@pytest.mark.parametrize("name", [name for name in CASES if not name.endswith(("row", "digit", "no_bound", "strided"))])
def test_kernel_trace_equals_the_models(real_kernels, name):
    plan, x, k, dim, largest, lengths = case_on(real_kernels, name)
    for given in (None, lengths) if takes_ragged_rows(name) else (None,):
        model = topklab.trace(x.cpu(), k, dim, largest, plan=plan, lengths=None if given is None else given.cpu())
        assert_topk((model.values, model.indices), x.cpu(), k, dim, largest, lengths=given)
        problem = describe(x, k, dim, largest, lengths_dtype=None if given is None else given.dtype)
        tensors = Tensors(
            x,
            given,
            None,
            model.values.to(real_kernels, copy=True),
            torch.zeros_like(model.indices, device=real_kernels),
        )
        assert SIEVE.trace(problem, plan, tensors) == list(model.steps)


@pytest.mark.parametrize("name", CASES)
def test_the_forced_plans_take_the_paths_they_are_named_for(name):
    plan, x, k, dim, largest, _ = case_on("cpu", name)
    on_normal_data = topklab.trace(x, k, dim, largest, plan=plan).of(Survivors)[0]
    assert bool(held_items_per_thread(describe(x, k, dim), plan)) == name.startswith("held")
    assert on_normal_data.reread == name.endswith(("too_high", "overflow"))


@pytest.mark.parametrize("name", ["short", "short_more_groups", "short_whole"])
def test_elements_that_rounding_ties_are_still_ranked_exactly(real_kernels, name):
    """Each row has a warp to itself, since one row that needs the exact sort gives it to the warp's other rows too."""
    plan, n, k, _, largest, _ = CASES[name]
    close = 1 + torch.randperm(n, generator=torch.Generator().manual_seed(0)) * 2.0**-23
    rows = [close.index_fill(0, torch.tensor([5]), outlier) for outlier in (3.0, 1e3, 3e38, torch.inf, torch.nan)]
    rows += [close * 1e-38, (close - 1) * 2**-126, torch.where(torch.arange(n) % 3 == 0, 3e38, -3e38) * close]
    rows.append(make("normal", (n,)).index_fill(0, torch.arange(0, n, 7), torch.nan))
    x = torch.stack(rows).repeat_interleave(32 // plan.team, 0)
    check("sieve", (x if largest else -x).to(real_kernels), k, largest=largest, plan=plan)


@pytest.mark.parametrize("name", ["short", "short_packed"])
def test_one_kernel_takes_short_rows_of_any_length_and_alignment(real_kernels, name):
    plan, _, k, dtype, largest, _ = CASES[name]
    span = plan.team * plan.each
    buffer = make("normal", (9, span + 8), dtype).to(real_kernels)
    for start, n in ((0, span), (1, span), (0, span - 8), (2, span - 8), (0, span - 1), (0, k), (8, span // 2 + 1)):
        check("sieve", buffer[:, start : start + n], k, largest=largest, plan=plan)


@pytest.mark.parametrize("name", ["rounds", "binned_most_win"])
def test_whole_rows_are_sorted_even_if_they_defeat_the_sample_of_their_range(real_kernels, name):
    plan, _, k, _, largest, _ = CASES[name]
    normal = make("normal", (k,))
    rows = [normal * 1e-42, normal * 1e37, normal * 1e-5 + 1000, normal.relu() - 1, (normal * 9).exp()]
    rows += [normal.masked_fill(torch.arange(k) % 10 > 0, mask) for mask in (-torch.inf, -6e4, torch.inf, torch.nan)]
    check("sieve", torch.stack(rows).to(real_kernels), k, largest=largest, plan=plan)


def test_one_tie_at_the_bound_is_kept_wherever_it_lies(real_kernels):
    """Every other row is all ties, which sends its whole warp down the path that drops late ties."""
    x = torch.zeros(256, 128, dtype=BF16)
    x[::2].diagonal().fill_(1)
    check("sieve", x.to(real_kernels), 1, plan=ShortRows(4, 32, 2))


USUAL = BinnedRows(64, 8, stream=Sieve(64, 256, 5, 20))
SPLIT = SplitRows(700, 8, Sieve(64, 256, 5, 20), Sieve(64, 80, 3, 16))
TIERS = {
    "all three": Tiers(USUAL, SPLIT, ShortRows(8, 16, 4), max_short=128, listed_blocks=3),
    "no short": Tiers(USUAL, SPLIT),
    "no split": Tiers(USUAL, None, BinnedRows(32, 4), max_short=128, listed_blocks=3),
}


@pytest.mark.sanitize
@pytest.mark.parametrize("name", TIERS)
def test_each_row_goes_to_one_tier(real_kernels, name):
    """Only a row with more than an eighth of all elements is split."""
    plan = TIERS[name]
    lengths = torch.tensor([9, 0, 16, 17, 128, 129, 512, 513, 701, 9000, 17000, 70000, 3])
    x = make("few_values", (len(lengths), 70000))
    check("sieve", x.to(real_kernels), 16, plan=plan, lengths=lengths.to(real_kernels))

    model = topklab.trace(x, 16, plan=plan, lengths=lengths)
    assert [step.row for step in model.of(Split)] == ([10, 11] if plan.split else [])
    tensors = Tensors(
        x.to(real_kernels),
        lengths.to(real_kernels),
        None,
        model.values.to(real_kernels),
        model.indices.to(real_kernels),
    )
    assert tuple(SIEVE.trace(model.problem, plan, tensors)) == model.steps
