"""What a trace keeps of its input: enough to draw it, in a size that does not grow with it."""

from typing import NamedTuple

import torch
from torch.nn.functional import pad

from topklab.core.integers import ceil_div
from topklab.core.keys import ordered_keys

MAX_ROWS = 256  # This bounds the size of a saved trace. A later row is drawn without its values.
MOST_ROWS = MAX_ROWS  # Its name in release 0.1.0.
_MAX_BINS = 256  # A picture has room for about this many dots.
_CHUNK = 1 << 22  # elements turned into keys at a time


class Outline(NamedTuple):
    """The worst and the best ordered key in each bin of `width` columns, for the first MAX_ROWS rows."""

    width: int
    worst: torch.Tensor  # [rows, bins]; above `best` in a bin past its row's end
    best: torch.Tensor
    lengths: torch.Tensor | None  # of all rows, clamped


def outline_of(rows: torch.Tensor, largest: bool, lengths: torch.Tensor | None) -> Outline:
    """`rows` is [..., n]."""
    n = rows.shape[-1]
    width, extremes = ceil_div(n, _MAX_BINS), torch.iinfo(torch.int64)
    lengths = None if lengths is None else lengths.flatten().long().clamp(0, n)
    ends = n if lengths is None else lengths[:MAX_ROWS, None]
    step = width * max(1, _CHUNK // (rows.numel() // n * width))
    worst, best = [], []
    for start in range(0, n, step):
        chunk = rows[..., start : start + step]
        keys = ordered_keys(chunk.reshape(-1, chunk.shape[-1])[:MAX_ROWS], largest).long()
        keys = pad(keys, (0, -keys.shape[1] % width))
        past_end = torch.arange(start, start + keys.shape[1], device=keys.device) >= ends
        worst.append(keys.masked_fill(past_end, extremes.max).unflatten(1, (-1, width)).amin(2))
        best.append(keys.masked_fill(past_end, extremes.min).unflatten(1, (-1, width)).amax(2))
    return Outline(
        width, torch.cat(worst, 1).cpu(), torch.cat(best, 1).cpu(), None if lengths is None else lengths.cpu()
    )
