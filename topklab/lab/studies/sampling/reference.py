"""What `sample` must do to one row, from a full sort in float64, and the chi-square test against that."""

from typing import NamedTuple

import torch
from torch import Tensor

MASS_TOLERANCE = 1e-5  # By this share of the mass, the contract lets rounding move top-p's boundary.
_DRAWS_PER_POOL = 20  # With fewer expected draws in a cell, the statistic would not follow the chi-square law.


class ChiSquare(NamedTuple):
    statistic: float
    freedom: int

    @property
    def p_value(self) -> float:
        """The chance that a right sampler gives at least this statistic."""
        halves = torch.tensor([self.freedom, self.statistic], dtype=torch.float64) / 2
        return float(torch.special.gammaincc(*halves)) if self.freedom else 1.0


def probabilities(
    row: Tensor, temperature: float = 1.0, top_k: int = 0, top_p: float = 1.0, min_p: float = 0.0
) -> Tensor:
    """Each token's chance. The temperature must be positive, and the greatest logit finite."""
    values, order = row.double().sort(descending=True, stable=True)
    weights = ((values - values[0]) / temperature).exp()
    if top_k > 0:
        weights[top_k:] = 0
    before = weights.cumsum(0) - weights
    is_kept = ((before < top_p * weights.sum()) | (top_p >= 1)) & (weights >= min_p)
    is_kept[0] = True
    weights = weights * is_kept
    return torch.zeros_like(weights).scatter(0, order, weights / weights.sum())


def chi_square(counts: Tensor, chances: Tensor) -> ChiSquare:
    """Pearson's test of how often each token was drawn. Rare tokens are pooled with those of nearly the same chance."""
    expected, order = (chances * counts.sum()).sort()
    _, pool = ((expected.cumsum(0) - expected) // _DRAWS_PER_POOL).unique(return_inverse=True)
    pooled = expected.new_zeros(2, int(pool.max()) + 1)
    observed, expected = pooled.index_add(1, pool, torch.stack([counts[order].double(), expected]))
    return ChiSquare(float(((observed - expected) ** 2 / expected).sum()), len(expected) - 1)
