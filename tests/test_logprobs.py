"""`logprobs` against a stable sort and a log-softmax in float64."""

import math

import pytest
import torch

import topklab
from tests.inputs import make
from tests.sampling_reference import KINDS, Place, logits_like
from topklab.ops.sample.plan import SamplePlan


def check(place, logits, k, temperature=1.0, **keywords):
    values, indices = place.logprobs(logits, k, temperature=temperature, **keywords)
    assert torch.equal(indices, logits.sort(descending=True, stable=True).indices[..., :k])
    scaled = logits.double() / torch.as_tensor(temperature)[..., None].double()
    expected = scaled.log_softmax(-1).gather(-1, indices).float()
    torch.testing.assert_close(values, expected, rtol=2e-6, atol=4e-6, equal_nan=True)
    assert not (values > 0).any()


def every_kind(n, dtype):
    hard = torch.stack([make(kind, (n,), dtype) for kind in ("specials", "descending", "waves")])
    ends = torch.tensor([[-math.inf], [math.inf], [torch.finfo(dtype).min]], dtype=dtype).expand(-1, n)
    return torch.cat([torch.stack([logits_like(kind, (n,), dtype) for kind in KINDS]), hard, ends])


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("n", "k", "dtype", "plan"),
    [
        (300, 20, torch.float16, None),  # held in one block's registers
        (9001, 20, torch.bfloat16, SamplePlan(128, 2)),  # streamed by a cluster, in rows that are not aligned
        (700, 700, torch.float32, None),  # with no bound
    ],
    ids=str,
)
def test_every_kind_of_row(place, n, k, dtype, plan):
    check(place, every_kind(n, dtype), k, torch.linspace(0.3, 3, 12), plan=plan)


@pytest.mark.gpu
@pytest.mark.parametrize(("n", "dtype"), [(151936, torch.float32), (128256, torch.bfloat16), (50257, torch.float16)])
@pytest.mark.parametrize(("repeats", "k"), [(0, 20), (1, 1), (25, 20), (1, 3000), (1, 20000)])
def test_real_vocabularies(n, dtype, repeats, k):
    logits = every_kind(n, dtype)
    check(Place("gpu"), logits.repeat(repeats, 1) if repeats else logits[:1], k, 0.7)


def test_a_late_peak_keeps_its_precision_whether_or_not_it_raises_the_reference(place):
    """A thread weighs its logits against its first ones, until one is about 11 above those."""
    logits = logits_like("flat", (16, 9001), torch.bfloat16) / 8
    logits[:, 8000:8003] = torch.linspace(4, 19, 16)[:, None]
    check(place, logits, 20, torch.full((16,), 0.97), plan=SamplePlan(128, 2))


def test_a_k_that_one_block_cannot_rank(place):
    logits = logits_like("flat", (2, 9000))
    assert topklab.logprobs.explain(logits, 8500).variant == "after topk"
    check(place, logits, 8500)


def test_views_and_edges(quick_place):
    logits = logits_like("flat", (3, 5, 400))
    for view in (logits[:, :-1], logits[:, -1, 1:], logits.transpose(1, 2), logits[0, 0], logits[:0]):
        for k in (0, 5):
            check(quick_place, view, k)


def test_a_tiny_temperature_does_not_overflow(quick_place):
    values, _ = quick_place.logprobs(torch.tensor([30.0, 30.0, 29.0]), 3, temperature=1e-37)
    torch.testing.assert_close(values, torch.tensor([-math.log(2), -math.log(2), -1e37]))


def test_the_temperature_of_a_greedy_row_counts_as_one(quick_place):
    logits = logits_like("flat", (3, 400))
    expected = quick_place.logprobs(logits, 5)
    for temperature in (0, torch.tensor([0, -1, math.nan])):
        torch.testing.assert_close(quick_place.logprobs(logits, 5, temperature=temperature), expected, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_the_gradient_is_that_of_a_log_softmax_and_a_gather(quick_place, dtype):
    logits = logits_like("masked", (3, 400), dtype).to(quick_place.device).requires_grad_()
    temperature = torch.tensor([0.5, 1, 2], device=logits.device)
    values, indices = topklab.logprobs(logits, 2, temperature=temperature)
    expected = (logits.float() / temperature[:, None]).log_softmax(1).gather(1, indices)
    upstream = torch.randn_like(values)
    torch.testing.assert_close(*(torch.autograd.grad(each, logits, upstream) for each in (values, expected)))


def test_bad_arguments_are_named():
    logits = torch.zeros(4, 10)
    with pytest.raises(RuntimeError, match="k out of range"):
        topklab.logprobs(logits, 11)
    with pytest.raises(ValueError, match="temperature must be a number, not NaN"):
        topklab.logprobs(logits, 1, temperature=math.nan)
    with pytest.raises(RuntimeError, match="temperature needs one entry per row"):
        topklab.logprobs(logits, 1, temperature=torch.ones(10))
