"""topklab.check: what it passes, what it catches, and what it calls each fault."""

import functools
import itertools
import subprocess
import sys

import pytest
import torch

import topklab
from topklab.core.keys import DTYPES, bits_of, ordered_keys
from topklab.lab.check.inputs import HARD_INPUTS
from topklab.lab.studies.soundness.cases import KERNELS, PUBLISHED, STREAMING

ANY_TIES = {"stable_ties": False}
# Most tests need no large input.
quick = functools.partial(topklab.check, device="cpu", trials=5, accepts=lambda x, k: x.numel() <= 2500)


def stable(x, k, largest=True):
    values, indices = x.sort(descending=largest, stable=True)
    return values[:, :k], indices[:, :k]


def by_keys(keys, x, k):
    indices = stable(keys, k)[1]
    return bits_of(x).gather(1, indices).view(x.dtype), indices


def index_in_the_mantissa(x, k):
    low = (1 << (x.shape[1] - 1).bit_length()) - 1
    return by_keys(
        ordered_keys(x).masked_fill(x.isnan(), 2**31 - 1) & ~low | low - torch.arange(x.shape[1], device=x.device), x, k
    )


def capped_buffer(x, k):
    """A radix select that keeps only the first 1024 candidates in the cut's bin."""
    keys = ordered_keys(x)
    cut = keys.topk(k).values[:, -1:] >> 24
    candidate = keys >> 24 == cut
    return by_keys(keys.masked_fill(candidate & (candidate.cumsum(1) > max(k, 1024)), -(2**31)), x, k)


def sign_magnitude(x):
    return torch.where(bits_of(x) < 0, bits_of(x) ^ 0x7FFFFFFF, bits_of(x))


def negative_nan_lowest(x, k):
    return by_keys(ordered_keys(x).masked_fill(x.isnan() & x.signbit(), -(2**31)), x, k)


def zeros_by_sign(x, k):
    return by_keys(sign_magnitude(x).masked_fill(x.isnan(), 2**31 - 1), x, k)


def ties_to_the_higher_index(x, k):
    values, indices = stable(x.flip(1), k)
    return values, x.shape[1] - 1 - indices


def sixteen_bit_indices(x, k):
    values, indices = stable(x, k)
    return values, indices & 0xFFFF


def first_match(x, k):
    """Looks each value's index up afterwards."""
    values = stable(x, k)[0]
    return values, (ordered_keys(x)[:, None] == ordered_keys(values)[..., None]).int().argmax(2)


def drops_the_sign_of_zero(x, k):
    values, indices = stable(x, k)
    return values.masked_fill(values == 0, 0), indices


def ignores_the_row_stride(x, k):
    return stable(x.as_strided(x.shape, (x.shape[1], 1)), k)


def sorts_in_place(x, k):
    result = stable(x, k)
    x.copy_(x.sort().values)
    return result


def fails_on_odd_k(x, k):
    assert k % 2 == 0 or k == 1, "k <must> be even"
    return stable(x, k)


def test_a_stable_sort_passes():
    report = topklab.check(stable, device="cpu", trials=10)
    assert report.passed and report and not report.unpromised
    assert [trial.input for trial in report.trials] == [hard.name for hard in HARD_INPUTS] + ["search"] * 10
    assert all(trial.status == "passed" for trial in report.trials)


@pytest.mark.parametrize("largest", [True, False])
def test_every_dtype_and_direction(largest):
    assert quick(functools.partial(stable, largest=largest), dtypes=DTYPES, largest=largest, trials=0).passed
    report = quick(functools.partial(torch.topk, largest=largest), dtypes=DTYPES, largest=largest, promises=ANY_TIES)
    assert report.passed and "tie_order" in report.unpromised


def test_torch_topk_passes_only_when_ties_are_not_promised():
    assert topklab.check(torch.topk, device="cpu", promises=ANY_TIES, trials=10).passed
    assert "tie_order" in quick(torch.topk).kinds
    assert set(quick(torch.topk).kinds) <= {"tie_order", "zero_order"}


@pytest.mark.parametrize(
    ("fn", "kind", "most"),
    [
        (index_in_the_mantissa, "wrong_values", 3),
        (drops_the_sign_of_zero, "wrong_values", 1),
        (first_match, "bad_indices", 2),
        (ties_to_the_higher_index, "tie_order", 2),
        (negative_nan_lowest, "nan_order", 2),
        (zeros_by_sign, "zero_order", 2),
        (sorts_in_place, "input_changed", 2),
        (fails_on_odd_k, "error", 3),
        (lambda x, k: stable(x, k)[0].double(), "malformed", 1),
        (lambda x, k: stable(x, k)[0].flatten(), "malformed", 1),
        (lambda x, k: None, "malformed", 1),
    ],
)
def test_a_fault_is_named_and_shrunk(fn, kind, most):
    report = quick(fn)
    assert not report.passed and report.kinds[0] == kind
    assert set(report.kinds[1:]) <= ({"tie_order", "zero_order"} if kind.endswith("order") else set())
    assert report.failures[0].x.numel() <= most


def test_a_capped_buffer_is_caught_at_one_element_past_its_size():
    failure = topklab.check(capped_buffer, device="cpu", trials=0).failures[0]
    assert failure.kind == "wrong_values" and failure.x.shape == (1, 1025)
    assert not torch.equal(capped_buffer(failure.x, failure.k)[0], stable(failure.x, failure.k)[0])


def test_faults_of_size_and_layout():
    report = topklab.check(sixteen_bit_indices, device="cpu", trials=0, shrinks=0)
    assert report.kinds == ("bad_indices",) and report.failures[0].x.shape[1] > 2**16
    report = topklab.check(ignores_the_row_stride, device="cpu", shapes=[(2, 9, 3)], trials=0)
    assert [trial.input for trial in report.trials if trial.broken] == ["padded rows"]
    assert not report.failures[0].x.is_contiguous()
    assert quick(ignores_the_row_stride, accepts=lambda x, k: x.is_contiguous() and x.numel() < 2500).passed


def test_change_between_calls_is_its_own_kind():
    turns = itertools.cycle([stable, stable, ties_to_the_higher_index])
    assert quick(lambda x, k: next(turns)(x, k)).kinds[:2] == ("run_to_run", "tie_order")
    report = quick(lambda x, k: next(turns)(x, k), promises=ANY_TIES)
    assert report.passed and "run_to_run" in report.unpromised
    turns = itertools.cycle([stable, stable, index_in_the_mantissa])
    assert quick(lambda x, k: next(turns)(x, k), promises=ANY_TIES).kinds == ("wrong_values",)


@pytest.mark.parametrize(("fn", "promise"), [(negative_nan_lowest, "nan_highest"), (zeros_by_sign, "zeros_tie")])
def test_a_promise_that_is_given_up_excuses_only_its_own_fault(fn, promise):
    assert quick(fn, promises={promise: False}).passed
    assert quick(lambda x, k: fn(x, k)[0], promises={promise: False}).passed
    assert not quick(lambda x, k: fn(x, k)[0]).passed
    assert not quick(ties_to_the_higher_index, promises={promise: False}, shrinks=0).passed


@pytest.mark.parametrize("parts", [1, 2])
def test_unsorted_results(parts):
    def reverse(x, k):
        return [part.flip(1) for part in stable(x, k)[:parts]]

    assert quick(reverse, sorted=False).passed and quick(reverse, shrinks=0).kinds[0] == "wrong_values"
    assert "wrong_values" in quick(lambda x, k: drops_the_sign_of_zero(x, k)[:parts], sorted=False, shrinks=0).kinds


def test_only_accepted_inputs_reach_the_function():
    seen = set()

    def fussy(x, k):
        seen.add((x.shape[1], k))
        return index_in_the_mantissa(x, k)

    report = quick(fussy, accepts=lambda x, k: k == 4 and x.shape[1] in (64, 256) and len(x) < 9, isolate=False)
    assert seen == {(64, 4), (256, 4)} and report.failures[0].x.shape == (1, 64)
    seen.clear()
    assert not quick(fussy, shapes=[(3, 777, 7)], isolate=False).passed and seen == {(777, 7)}


def test_in_a_fixed_shape_the_values_shrink():
    failure = quick(negative_nan_lowest, shapes=[(1, 128, 64)]).failures[0]
    assert failure.x.shape == (1, 128) and bits_of(failure.x).count_nonzero() == 1


def test_checking_nothing_is_no_pass():
    def refuses(x, k):
        raise topklab.UnsupportedError

    for report in (quick(refuses), quick(stable, shapes=[(1, 2, 1)], accepts=lambda x, k: False)):
        assert not report.passed and not report.failures and repr(report).startswith("NOT CHECKED")


def test_the_seed_fixes_the_search():
    first, again, other = (quick(index_in_the_mantissa, seed=seed) for seed in (3, 3, 4))
    assert first.trials == again.trials != other.trials and repr(first) == repr(again)


def test_the_report_shows_the_input_and_keeps_text_as_text():
    report = quick(zeros_by_sign)
    for text in (repr(report), report._repr_html_()):
        assert all(part in text for part in ("FAILED", "[-0.0, 0.0]", "[-0.0] at [0]", "[0.0] at [1]", "signed zeros"))
    assert "k &lt;must&gt; be even" in quick(fails_on_odd_k)._repr_html_()


@pytest.mark.parametrize(
    "options",
    [
        {"dtypes": [torch.bool]},
        {"dtypes": []},
        {"promises": {"stable": False}},
        {"promises": "ties"},
        {"shapes": [(1, 2, 3)]},
        {"shapes": (1, 2, 1)},
        {"trials": -1},
        {"seed": -1},
        {"device": "meta"},
        {"accepts": True},
    ],
)
def test_a_bad_argument_is_named(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        topklab.check(stable, **options)


def test_the_published_faults_are_found(device):
    options = {"device": device, "shapes": [(1, 33, 2), (1, 2, 1), (1, 1, 1)], "accepts": None}
    failure = quick(KERNELS[PUBLISHED], **options).failures[0]
    assert failure.kind == "wrong_values" and failure.x.device.type == device
    assert "bad_indices" in quick(KERNELS[STREAMING], **options).kinds


@pytest.mark.gpu
def test_on_the_gpu_by_default():
    report = topklab.check(topklab.topk, shapes=[(8, 1000, 16), (2, 70001, 16)], trials=20)
    assert report.passed and report.device.type == "cuda", report
    assert topklab.check(index_in_the_mantissa, trials=0).kinds == ("wrong_values",)


@pytest.mark.gpu
def test_a_call_that_ends_cuda_still_gets_its_report():
    program = "import topklab; print(topklab.check(lambda x, k: x[x.new_full((1,), len(x)).long(), :k]))"
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert "error: it raised" in output and "stopped early" in output
