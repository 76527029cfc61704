"""Stable selection with torch's own operators: the CPU path, and a building block of the CPU models."""

import torch


def stable_top(keys: torch.Tensor, k: int) -> torch.Tensor:
    """Positions of the k greatest of each row of integer keys, best first, ties to the lower position."""
    threshold = keys.topk(k, sorted=False).values.amin(-1, keepdim=True)
    above, tied = keys > threshold, keys == threshold
    room = k - above.sum(-1, keepdim=True)
    winners = (above | tied & (tied.cumsum(-1) <= room)).nonzero()[:, -1].view(*keys.shape[:-1], k)
    return winners.gather(-1, keys.gather(-1, winners).argsort(descending=True, stable=True))


def stable_top_ragged(keys: torch.Tensor, k: int, lengths: torch.Tensor) -> torch.Tensor:
    """The same within the first `lengths` of each row; -1 where a row runs out."""
    past_end = torch.arange(keys.shape[-1]) >= lengths[:, None]
    winners = stable_top(keys.masked_fill(past_end, torch.iinfo(keys.dtype).min), k)
    return winners.masked_fill(past_end[:, :k], -1)
