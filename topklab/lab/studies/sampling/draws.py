"""Tests the distribution of `sample` on real logits: a million draws under each filter, against float64."""

from typing import Any

import torch
from torch import Tensor

from topklab.lab.bench.distributions import real_logits
from topklab.lab.studies.sampling.cases import PROMPTS, TOP_K, TOP_P
from topklab.lab.studies.sampling.filters import MIN_P, spelled
from topklab.lab.studies.sampling.reference import MASS_TOLERANCE, chi_square, probabilities
from topklab.ops.sample.function import sample

ROWS_PER_CALL, CALLS = 2048, 512
# The same draws are also tested against a temperature that is this much too high. That test must fail, or the real one
# would be too weak to mean anything.
CONTROL_ERROR = 0.02

_ROWS = (3, 15)  # After the other prompt, most filters keep a single token, which leaves nothing to test.
_FILTERS: tuple[dict[str, Any], ...] = (
    {},
    {"top_k": TOP_K},
    {"top_p": TOP_P},
    {"min_p": MIN_P},
    {"temperature": 0.8, "top_k": TOP_K, "top_p": TOP_P},
)


def measure(where: torch.device, seed: int) -> list[dict[str, Any]]:
    """A result for each prompt and filter, as plain data for a run's manifest."""
    results: list[dict[str, Any]] = []
    for row in _ROWS:
        logits = real_logits()[row]
        batch = logits.to(where).repeat(ROWS_PER_CALL, 1)
        for keywords in _FILTERS:
            # Each test has offsets of its own, so that the tests are independent.
            offsets = range(len(results) * CALLS, (len(results) + 1) * CALLS)
            tokens = torch.cat([sample(batch, seed=seed, offset=offset, **keywords) for offset in offsets])
            counts = tokens.cpu().bincount(minlength=len(logits))
            results.append({"prompt": PROMPTS[row], "filter": spelled(keywords), **assess(counts, logits, keywords)})
    return results


def assess(counts: Tensor, logits: Tensor, keywords: dict[str, Any]) -> dict[str, Any]:
    """Holds the number of draws of each token to the reference."""
    chances = probabilities(logits, **keywords)
    widest = keywords | {"top_p": keywords.get("top_p", 1.0) + MASS_TOLERANCE}
    too_hot = chances ** (1 / (1 + CONTROL_ERROR))
    test = chi_square(counts, chances)
    return {
        "draws": int(counts.sum()),
        "kept": int(chances.count_nonzero()),
        "forbidden_draws": int(counts[probabilities(logits, **widest) == 0].sum()),
        "statistic": round(test.statistic, 1),
        "freedom": test.freedom,
        "p_value": test.p_value,
        "control_p_value": chi_square(counts, too_hot / too_hot.sum()).p_value,
    }
