"""The distribution of `sample`'s tokens. Every draw is seeded, so a test that passes once always does."""

import math

import pytest
import torch

import topklab
from tests.sampling_reference import chi_square_score, logits_like, probabilities
from topklab.core.keys import dtype_name
from topklab.ops.sample import philox

FILTERS = (
    {"temperature": 0.8},
    {"top_k": 50, "top_p": 0.9},
    {"top_k": 700, "min_p": 0.02, "temperature": 1.3},
    {"top_p": 0.9},
    {"top_p": 0.2},
    {"min_p": 0.05},
    {"top_k": 1100, "top_p": 0.95, "temperature": 3.0},
)
MAX_SCORE = 4.5  # standard deviations


def draw(place, row, count, **keywords):
    return place.sample(place.moved(row).expand(count, -1), seed=1, **keywords)


def chances_by_warpers(row, filters):
    transformers = pytest.importorskip("transformers")
    warpers = {
        "temperature": transformers.TemperatureLogitsWarper,
        "top_k": transformers.TopKLogitsWarper,
        "top_p": transformers.TopPLogitsWarper,
        "min_p": transformers.MinPLogitsWarper,
    }
    scores = row.double()[None]
    for name, warper in warpers.items():
        if name in filters:
            scores = warper(filters[name])(None, scores)
    return scores[0].softmax(0)


@pytest.mark.parametrize("filters", FILTERS, ids=str)
@pytest.mark.parametrize(("kind", "dtype"), [("flat", torch.float32), ("ties", torch.bfloat16)], ids=["flat", "ties"])
def test_chi_square(quick_place, kind, dtype, filters):
    n, count = (20000, 10**6) if quick_place.name == "gpu" else (1300, 4000)
    row = logits_like(kind, (n,), dtype)
    assert abs(chi_square_score(draw(quick_place, row, count, **filters), probabilities(row, **filters))) < MAX_SCORE


@pytest.mark.parametrize("filters", [{"top_k": 12, "top_p": 0.97}, {"top_p": 0.97}], ids=["ranked", "chunked"])
def test_chi_square_of_a_million_draws_on_the_cpu(filters):
    """One case for each way of drawing, on a short row to keep it quick. A 2% error in the temperature would show."""
    row = logits_like("flat", (24,))
    tokens = topklab.sample(row.expand(10**6, -1), seed=1, **filters)
    assert abs(chi_square_score(tokens, probabilities(row, **filters))) < MAX_SCORE
    chances = probabilities(row, **filters) ** (1 / 1.02)
    assert chi_square_score(tokens, chances / chances.sum()) > MAX_SCORE


def test_the_chi_square_test_can_fail():
    row = logits_like("flat", (1300,))
    tokens = topklab.sample(row.expand(4000, -1), seed=1)
    assert chi_square_score(tokens, probabilities(row, temperature=1.2)) > MAX_SCORE


def test_seeds_and_offsets_give_independent_draws(quick_place):
    logits = torch.zeros(10000, 8)
    first = quick_place.sample(logits, seed=1)
    others = (quick_place.sample(logits, seed=2), quick_place.sample(logits, seed=1, offset=1), first.roll(1))
    for other in others:
        assert abs(chi_square_score(first * 8 + other, torch.full((64,), 1 / 64, dtype=torch.float64))) < MAX_SCORE


@pytest.mark.parametrize("filters", FILTERS[1:], ids=str)
def test_the_reference_keeps_what_the_warpers_of_transformers_keep(filters):
    row = logits_like("flat", (1300,))
    torch.testing.assert_close(probabilities(row, **filters), chances_by_warpers(row, filters), rtol=1e-12, atol=0)


@pytest.mark.parametrize("filters", FILTERS[1:], ids=str)
def test_the_tokens_drawn_are_those_that_the_warpers_of_transformers_keep(quick_place, filters):
    n, count = (3000, 10**6) if quick_place.name == "gpu" else (60, 6000)
    # This row has no ties, because the warpers would keep every tie at the k-th value.
    row = torch.linspace(-4, 0, n)[logits_like("flat", (n,)).argsort()]
    kept = chances_by_warpers(row, filters).nonzero()[:, 0]
    assert torch.equal(draw(quick_place, row, count, **filters).unique(), kept)


@pytest.mark.parametrize("filters", FILTERS[1:], ids=str)
def test_every_token_of_the_kept_set_is_drawn_and_no_other(quick_place, filters):
    n, count = (3000, 10**5) if quick_place.name == "gpu" else (60, 2000)
    row = logits_like("flat", (n,)).clamp(min=-2) / 4
    kept = probabilities(row, **filters).nonzero()[:, 0]
    assert torch.equal(draw(quick_place, row, count, **filters).unique(), kept)


def test_top_p_counts_a_tail_that_a_sum_in_16_bits_would_lose(quick_place):
    """The fourth token has 0.75 of the mass before it. Without the tail, it would have 0.83 and be dropped."""
    row = torch.full((131072,), math.log(0.1 / 131068))
    row[:4] = torch.tensor([0.3, 0.25, 0.2, 0.15]).log()
    assert draw(quick_place, row.bfloat16(), 40, top_p=0.8).unique().tolist() == [0, 1, 2, 3]


def test_the_far_tail_is_reached_by_the_greatest_random_numbers(quick_place):
    """Of 100,000 draws, about 33 must give one of 262,144 tokens that are each 20.5 below the first.

    So many draws from so long a row would take the CPU many minutes. But a chunk is chosen by where a random number
    falls in the running sum of the masses, so only the seeds with the greatest numbers can reach the tail.
    """
    row = torch.zeros(262145)
    row[0] = 20.5
    seeds = torch.arange(100_000)[:, None]
    fractions, greatest = philox.fractions(seeds, torch.zeros_like(seeds), 0, 0)[:, 0].topk(64)
    tokens = quick_place.sample(row.expand(64, -1), seed=greatest)
    assert torch.equal(tokens != 0, fractions > probabilities(row)[0])
    tail = tokens[tokens != 0]
    assert 33 - 3 * 6 < len(tail) < 33 + 3 * 6 and len(tail.unique()) == len(tail)


@pytest.mark.gpu
@pytest.mark.parametrize("quick_place", ["gpu"], indirect=True)
class TestOnLargeVocabularies:
    @pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=dtype_name)
    def test_the_boundary_of_top_p_is_that_of_float64(self, quick_place, dtype):
        row = (logits_like("flat", (131072,)) / 8).to(dtype)
        drawn = torch.zeros(131072, dtype=torch.bool)
        drawn[draw(quick_place, row, 2 * 10**6, top_p=0.95)] = True
        assert not drawn[probabilities(row, top_p=0.95 + 1e-5) == 0].any()
        # The least likely tokens expect 10 draws, so one in 20,000 of them is missed by chance.
        assert (~drawn[probabilities(row, top_p=0.95 - 1e-5) > 0]).sum() <= 5

    def test_the_far_tail(self, quick_place):
        row = torch.zeros(262145)
        row[100] = 20.5
        tokens = draw(quick_place, row, 10**6)
        tail = tokens[tokens != 100]
        assert 328 - 4 * 18 < len(tail) < 328 + 4 * 18 and len(tail.unique()) > len(tail) - 5

    def test_any_token_of_a_flat_row_can_come(self, quick_place):
        tokens = draw(quick_place, torch.zeros(150000), 10**6, top_p=1.0)
        assert abs(chi_square_score(tokens, probabilities(torch.zeros(150000)))) < MAX_SCORE
        assert tokens.min() < 3 and tokens.max() > 149996
