"""The distribution of `sample`'s tokens. Every draw is seeded, so a test that passes once always does."""

import pytest
import torch

import topklab
from tests.sampling_reference import chi_square_score, logits_like, probabilities
from topklab.core.keys import dtype_name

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


@pytest.mark.parametrize("filters", FILTERS, ids=str)
@pytest.mark.parametrize(("kind", "dtype"), [("flat", torch.float32), ("ties", torch.bfloat16)], ids=["flat", "ties"])
def test_chi_square(quick_place, kind, dtype, filters):
    n, count = (20000, 10**6) if quick_place.name == "gpu" else (1300, 4000)
    row = logits_like(kind, (n,), dtype)
    assert abs(chi_square_score(draw(quick_place, row, count, **filters), probabilities(row, **filters))) < MAX_SCORE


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
    transformers = pytest.importorskip("transformers")
    warpers = {
        "temperature": transformers.TemperatureLogitsWarper,
        "top_k": transformers.TopKLogitsWarper,
        "top_p": transformers.TopPLogitsWarper,
        "min_p": transformers.MinPLogitsWarper,
    }
    row = logits_like("flat", (1300,))
    scores = row.double()[None]
    for name, warper in warpers.items():
        if name in filters:
            scores = warper(filters[name])(None, scores)
    torch.testing.assert_close(probabilities(row, **filters), scores[0].softmax(0), rtol=1e-12, atol=0)


@pytest.mark.parametrize("filters", FILTERS[1:], ids=str)
def test_every_token_of_the_kept_set_is_drawn_and_no_other(quick_place, filters):
    n, count = (3000, 10**5) if quick_place.name == "gpu" else (60, 2000)
    row = logits_like("flat", (n,)).clamp(min=-2) / 4
    kept = probabilities(row, **filters).nonzero()[:, 0]
    assert torch.equal(draw(quick_place, row, count, **filters).unique(), kept)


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
