"""`sample` and `logprobs` in plain torch. They serve the CPU.

`sample` makes the same draws from the same random numbers as the kernel, but in float64. So a seed gives the same token
here and there, unless a random number falls within a rounding error of the boundary between two choices.
"""

from typing import NamedTuple

import torch

from topklab.ops.sample import philox
from topklab.ops.sample.sizes import CANDIDATES, LANES, LOADS, MAX_RANKED_K, chunk_length, load_width
from topklab.ops.topk.twin import stable_topk

_BLOCK_ELEMENTS = 1 << 20  # Rows are taken in blocks of about this many logits, which bounds the memory.
_FLOAT_MAX = torch.finfo(torch.float32).max


class Keywords(NamedTuple):
    """A column for each keyword, with an entry for each row."""

    temperature: torch.Tensor
    top_k: torch.Tensor
    top_p: torch.Tensor
    min_p: torch.Tensor
    seed: torch.Tensor
    offset: torch.Tensor

    def of_rows(self, rows: torch.Tensor) -> "Keywords":
        return Keywords(*(column[rows] for column in self))

    def fractions(self, draws: torch.Tensor | int, step: int) -> torch.Tensor:
        return philox.fractions(self.seed, self.offset, draws, step)


def sample_in_torch(logits: torch.Tensor, keywords: Keywords) -> torch.Tensor:
    """The tokens of [rows, vocabulary] logits."""
    n = logits.shape[1]
    maximum, tokens = stable_topk(logits, 1, 1, True, True, None)
    keywords = keywords._replace(top_k=keywords.top_k.where((keywords.top_k > 0) & (keywords.top_k < n), n))
    draws = (keywords.temperature > 0) & maximum.isfinite()
    is_ranked = keywords.top_k <= min(MAX_RANKED_K, n - 1)
    block_rows = max(1, _BLOCK_ELEMENTS // max(n, chunk_length(logits.dtype)))
    for chosen, draw in ((draws & is_ranked, _draw_ranked), (draws & ~is_ranked, _draw_chunked)):
        for rows in chosen[:, 0].nonzero()[:, 0].split(block_rows):
            if len(rows):
                tokens[rows] = draw(logits[rows], maximum[rows], keywords.of_rows(rows))
    return tokens[:, 0]


def log_softmax(logits: torch.Tensor, temperature: torch.Tensor) -> torch.Tensor:
    """The maximum is subtracted first, because dividing by a tiny temperature could overflow."""
    shifted = logits.float() - logits.detach().amax(-1, keepdim=True)
    return (shifted / temperature.clamp(max=_FLOAT_MAX)).log_softmax(-1)


def _weights(logits: torch.Tensor, maximum: torch.Tensor, keywords: Keywords) -> torch.Tensor:
    return ((logits.double() - maximum) / keywords.temperature.clamp(max=_FLOAT_MAX)).exp()


def _pick(masses: torch.Tensor, fractions: torch.Tensor) -> torch.Tensor:
    """Lay the masses of the last dimension end to end, and find those that lie at these fractions of the way."""
    ends = masses.cumsum(-1)
    return torch.searchsorted(ends, fractions * ends[..., -1:], right=True)


def _is_kept(weights: torch.Tensor, before: torch.Tensor, total: torch.Tensor, keywords: Keywords) -> torch.Tensor:
    """Whether top_p and min_p keep tokens that have this much weight ranked before them. A NaN turns a filter off."""
    fails_top_p = (keywords.top_p < 1) & (before > 0) & (before >= keywords.top_p * total)
    fails_min_p = weights < keywords.min_p.clamp(max=1)
    return ~(fails_top_p | fails_min_p)


def _draw_ranked(logits: torch.Tensor, maximum: torch.Tensor, keywords: Keywords) -> torch.Tensor:
    values, indices = stable_topk(logits, int(keywords.top_k.max()), 1, True, True, None)
    ranks = torch.arange(values.shape[1], device=logits.device)
    weights = _weights(values, maximum, keywords) * (ranks < keywords.top_k)
    ends = weights.cumsum(1)
    is_kept = _is_kept(weights, ends - weights, ends[:, -1:], keywords)
    return indices.gather(1, _pick(weights * is_kept, keywords.fractions(0, 0)))


def _draw_chunked(logits: torch.Tensor, maximum: torch.Tensor, keywords: Keywords) -> torch.Tensor:
    """Rounds of candidates, of which the first that the filters keep is the token."""
    weights = _weights(logits, maximum, keywords)
    n = logits.shape[1]
    for k in keywords.top_k[keywords.top_k < n].unique().tolist():
        rows = (keywords.top_k[:, 0] == k).nonzero()[:, 0]
        _, winners = stable_topk(logits[rows], k, 1, True, False, None)
        weights[rows] = weights[rows] * torch.zeros_like(weights[rows]).scatter(1, winners, 1)
    total = weights.sum(1, keepdim=True)

    tokens = torch.full_like(keywords.top_k, -1)
    first_draw = 0
    while True:
        candidates = _draw_candidates(weights, logits.dtype, keywords, first_draw)
        remaining = weights  # what ranks before every rejected candidate
        for candidate in candidates.split(1, 1):
            precedes = _ranks_before(logits, candidate)
            before = (weights * precedes).sum(1, keepdim=True)
            is_kept = _is_kept(weights.gather(1, candidate), before, total, keywords)
            tokens = torch.where((tokens < 0) & is_kept, candidate, tokens)
            if (tokens >= 0).all():
                return tokens
            remaining = remaining * (precedes | is_kept)
        weights = remaining
        first_draw += CANDIDATES


def _ranks_before(logits: torch.Tensor, token: torch.Tensor) -> torch.Tensor:
    logit = logits.gather(1, token)
    return (logits > logit) | ((logits == logit) & (torch.arange(logits.shape[1], device=logits.device) < token))


def _draw_candidates(weights: torch.Tensor, dtype: torch.dtype, keywords: Keywords, first_draw: int) -> torch.Tensor:
    """Each is drawn in three steps: a chunk, one lane's share of that chunk, and a token of that share."""
    rows, n = weights.shape
    width, length = load_width(dtype), chunk_length(dtype)
    chunks = torch.nn.functional.pad(weights, (0, -n % length)).view(rows, -1, length)
    draws = torch.arange(first_draw, first_draw + CANDIDATES, device=weights.device)

    chunk = _pick(chunks.sum(2), keywords.fractions(draws, 0))
    row = torch.arange(rows, device=weights.device)[:, None]
    by_lane = chunks.view(rows, -1, LOADS, LANES, width).transpose(2, 3)
    lane = _pick(by_lane.sum((3, 4))[row, chunk], keywords.fractions(draws, 1)[..., None])[..., 0]
    item = _pick(by_lane[row, chunk, lane].flatten(2), keywords.fractions(draws, 2)[..., None])[..., 0]
    return chunk * length + (item // width * LANES + lane) * width + item % width
