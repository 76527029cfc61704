"""`topk_indices` from `topk` and plain torch. It serves the CPU, and the calls that the kernel does not take."""

import torch

from topklab.ops.topk.function import topk

MAX_TABLE_POSITIONS = 1 << 31  # A position plus its offset is outside the table from here on, however wide that is.


def winners_in_windows(
    scores: torch.Tensor, k: int, starts: torch.Tensor | None, lengths: torch.Tensor | None, sorted: bool
) -> torch.Tensor:
    """The winners' int32 positions, counted from each window's start, with -1 in the empty slots."""
    batch_shape, n = scores.shape[:-1], scores.shape[-1]
    if n == 0:
        return scores.new_full((*batch_shape, k), -1, dtype=torch.int32)
    if starts is not None:
        scores, lengths = _moved_to_the_front(scores, starts.long().expand(batch_shape), lengths)
    if lengths is not None:
        lengths = lengths.expand(batch_shape)
    filled = min(k, scores.shape[-1])
    positions = topk(scores, filled, sorted=sorted, lengths=lengths, index_dtype=torch.int32).indices
    return positions if filled == k else torch.nn.functional.pad(positions, (0, k - filled), value=-1)


def _moved_to_the_front(
    scores: torch.Tensor, starts: torch.Tensor, lengths: torch.Tensor | None
) -> tuple[torch.Tensor, torch.Tensor]:
    """A copy of the scores in which every window starts at 0, and the lengths of the windows, cut to the row."""
    n = scores.shape[-1]
    first = starts.clamp(0, n)
    cut = n - first
    if lengths is not None:
        # The two terms have opposite signs, so their sum cannot overflow.
        cut = (lengths.long().clamp(min=0) + starts.clamp(max=0)).clamp(min=0).minimum(cut)
    # On a GPU, finding the longest window would make the host wait.
    width = max(int(cut.max()), 1) if scores.is_cpu else n
    sources = first[..., None] + torch.arange(width, device=scores.device)
    return scores.gather(-1, sources.clamp(max=n - 1)), cut


def translate(
    positions: torch.Tensor, offsets: torch.Tensor | None, page_table: torch.Tensor | None, page_size: int
) -> torch.Tensor:
    """From positions in the windows to the indices that the caller gets. An empty slot stays -1."""
    if offsets is None and page_table is None:
        return positions
    shifted = positions.long()
    is_kept = positions >= 0
    if offsets is not None:
        shifted = shifted + offsets[..., None]
    if page_table is not None:
        is_kept = is_kept & (shifted >= 0) & (shifted < min(page_table.shape[-1] * page_size, MAX_TABLE_POSITIONS))
        if page_table.shape[-1] > 0:
            pages = page_table.gather(-1, shifted.where(is_kept, 0) // page_size)
            shifted = pages.long() * page_size + shifted % page_size
    return shifted.where(is_kept, -1).int()
