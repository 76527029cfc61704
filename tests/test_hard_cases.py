"""Kinds of input that broke other top-k libraries, for every variant."""

import math

import pytest
import torch

import topklab
from tests.inputs import make
from tests.oracle import assert_topk, check
from tests.test_conformance import some_ran
from topklab.core.keys import bits_of

pytestmark = pytest.mark.parametrize("variant", list(topklab.variants()))


def shuffled(*parts, rows=1):
    row = torch.cat(parts)
    generator = torch.Generator().manual_seed(0)
    return torch.stack([row[torch.randperm(len(row), generator=generator)] for _ in range(rows)])


def run(variant, *arguments, **options):
    try:
        return topklab.topk(*arguments, variant=variant, **options)
    except topklab.UnsupportedError:
        assert variant != "sieve"
        pytest.skip("outside the variant's declared limits")


def test_nan_of_either_sign_comes_first(variant, device):
    nans = torch.tensor([0x7FC00000, -0x400000], dtype=torch.int32).view(torch.float32)
    x = shuffled(nans, make("normal", (268,)), rows=16).to(device)
    some_ran(check(variant, x, k) for k in (4, 64, 270))
    if topklab.variants()[variant].promises.nan_highest:
        assert run(variant, x, 4).values[:, :2].isnan().all()


def test_rows_of_nan_give_distinct_indices(variant, device):
    x = make("normal", (12, 128))
    x[3], x[7] = math.nan, -torch.full((128,), math.nan)
    some_ran([check(variant, x.to(device), 8)])


def test_cut_among_minus_infinity(variant, device):
    x = shuffled(make("normal", (600,)), torch.full((1445,), -math.inf), rows=256 if device == "cuda" else 4)
    some_ran([check(variant, x.to(device), 1024)])


def test_infinity_is_no_sentinel(variant, device):
    x = shuffled(make("normal", (10,)), torch.full((9990,), math.inf))
    some_ran([check(variant, x.to(device), 100, largest=False), check(variant, -x.to(device), 100)])


def test_signed_zeros_keep_their_sign(variant, device):
    numbers = make("normal", (1500,)).abs() + 1
    x = shuffled(numbers[:10], torch.zeros(250), -torch.zeros(250), -numbers[10:], rows=3)
    some_ran([check(variant, x.to(device), 64)])


@pytest.mark.parametrize("k", [512, 2048])
def test_keys_that_share_their_leading_bits(variant, device, k):
    x = 1 + 0.245 * torch.rand(33 if device == "cuda" else 3, 16385, generator=torch.Generator().manual_seed(0))
    some_ran([check(variant, x.to(device), k)])


def test_more_ties_than_any_buffer(variant, device):
    few_positives = shuffled(make("normal", (100,)).abs() + 1, torch.zeros(8220))
    some_ran([check(variant, few_positives.to(device), 2048), check(variant, torch.ones(32768, device=device), 16384)])


def test_row_stride_is_not_the_width(variant, device):
    x = make("normal", (16 if device == "cuda" else 3, 32064))
    x[:, 32000:] = 1e30
    some_ran([check(variant, x.to(device)[:, :32000], 10)])


def test_strided_out_leaves_the_gaps(variant, device):
    values, indices = torch.full((12,), -7.0, device=device), torch.full((12,), -7, device=device)
    run(variant, torch.arange(12.0, device=device), 3, out=(values[::4], indices[::4]))
    assert values.tolist() == indices.tolist() == [11, -7, -7, -7, 10, -7, -7, -7, 9, -7, -7, -7]


def test_small_axis_that_is_not_last(variant, device):
    some_ran([check(variant, make("normal", (25, 1, 9)).to(device), 3, dim=0)])


def test_edge_values_of_k(variant, device):
    x = make("normal", (8,)).to(device)
    for k in (-1, 16):
        with pytest.raises(RuntimeError, match="k out of range"):
            topklab.topk(x, k, variant=variant)
    some_ran(check(variant, x, k) for k in (0, 1, 3, 8))


@pytest.mark.parametrize("k", [6, 18, 33])
def test_k_that_is_no_power_of_two(variant, device, k):
    x = make("normal", (37, 384)).to(device).requires_grad_()
    weights = make("normal", (37, k), seed=1).to(device)
    ours, theirs = (torch.autograd.grad(top.values, x, weights)[0] for top in (run(variant, x, k), x.topk(k)))
    assert torch.equal(ours, theirs)


def test_ties_are_the_same_in_every_call_and_batch(variant, device):
    x = make("few_values", (256 if device == "cuda" else 8, 257), torch.bfloat16).to(device)
    first = run(variant, x, 8)
    assert_topk(first, x, 8, promises=topklab.variants()[variant].promises)
    if topklab.variants()[variant].promises.stable_ties:
        assert all(torch.equal(run(variant, x, 8).indices, first.indices) for _ in range(9))
        assert torch.equal(torch.stack([run(variant, row, 8).indices for row in x]), first.indices)


def test_backward_through_nan(variant, device):
    x = torch.full((5,), math.nan, device=device, requires_grad=True)
    run(variant, x, 2).values.mean().backward()
    assert sorted(x.grad.tolist()) == [0, 0, 0, 0.5, 0.5]


@pytest.mark.gpu
@pytest.mark.huge
def test_positions_past_32_bits(variant):
    x = torch.zeros(2**31 + 1024, dtype=torch.float16, device="cuda")
    winners = 2**31 + torch.tensor([1023, 5, -1, 0, 700, -3, 64, 1], device="cuda")
    x[winners] = torch.arange(8, 0, -1, dtype=x.dtype, device="cuda")
    values, indices = run(variant, x, 8)
    assert torch.equal(indices, winners) and torch.equal(bits_of(values), bits_of(x[winners]))


@pytest.mark.gpu
def test_streams_share_no_scratch(variant):
    inputs = [make("normal", (4, 262144), seed=seed).cuda() for seed in (0, 1)]
    some_ran([check(variant, inputs[0], 256)])
    streams, results = [torch.cuda.Stream(), torch.cuda.Stream()], [[], []]
    torch.cuda.synchronize()
    for _ in range(500 if variant == "sieve" else 3):
        for x, stream, kept in zip(inputs, streams, results, strict=True):
            with torch.cuda.stream(stream):
                kept.append(topklab.topk(x, 256, variant=variant))
    torch.cuda.synchronize()
    for x, kept in zip(inputs, results, strict=True):
        assert_topk(kept[0], x, 256, promises=topklab.variants()[variant].promises)
        assert (torch.stack([result.values for result in kept]) == kept[0].values).all()
