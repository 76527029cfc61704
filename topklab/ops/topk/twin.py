"""`topk` in plain torch operators, which serves CPU tensors.

This module cuts an input of any shape and strides into batches of dense rows, so that every temporary is a small part
of the input. `dense_rows` selects within a batch.
"""

import math
from collections.abc import Iterator

import torch

from topklab.core.keys import bits_of, worst_value
from topklab.ops.topk.dense_rows import group_size, top_of_rows

# Repairing a batch that is full of ties takes about 30 bytes an element. At this share of the input, that is less than
# the input's own size even in a 16-bit dtype.
_BATCHES_PER_INPUT = 16
# In a smaller batch the fixed cost of a dozen operators would show.
_MIN_BATCH = 1 << 17
# Rows that are narrowed get larger batches, because narrowing runs more operators and needs less memory.
_MIN_NARROWED_BATCH = 1 << 20
# torch gives no thread fewer elements than this, so a smaller batch would leave threads idle.
_MIN_BATCH_PER_THREAD = 1 << 15
# A larger batch would have left the cache by the time it is read again, to look for ties.
_MAX_BATCH_PER_THREAD = 1 << 20


def stable_topk(
    x: torch.Tensor, k: int, dim: int, largest: bool, sorted: bool, lengths: torch.Tensor | None
) -> tuple[torch.Tensor, torch.Tensor]:
    """Contiguous values and int64 indices. x is not empty, 0 <= dim < x.ndim, and 1 <= k <= x.shape[dim].

    `lengths` has x's shape without `dim`, and is not yet clamped.
    """
    is_last_dim = dim == x.ndim - 1
    rows = x if is_last_dim else x.movedim(dim, -1)
    is_narrowed = lengths is None and rows.stride(-1) == 1 and group_size(x.shape[dim], k, x.itemsize) is not None
    batch_rows = _rows_per_batch(x.numel(), x.shape[dim], _MIN_NARROWED_BATCH if is_narrowed else _MIN_BATCH)
    if batch_rows * x.shape[dim] >= x.numel():
        values, indices = _top_of_batch(rows, k, largest, sorted, lengths)
        if not is_last_dim:
            values, indices = values.movedim(-1, dim), indices.movedim(-1, dim)
        return values.contiguous(), indices.contiguous()

    shape = (*x.shape[:dim], k, *x.shape[dim + 1 :])
    values, indices = x.new_empty(shape), x.new_empty(shape, dtype=torch.int64)
    value_rows, index_rows = values.movedim(dim, -1), indices.movedim(dim, -1)
    for batch in _batches(rows.shape[:-1], batch_rows):
        batch_lengths = None if lengths is None else lengths[batch]
        value_rows[batch], index_rows[batch] = _top_of_batch(rows[batch], k, largest, sorted, batch_lengths)
    return values, indices


def _rows_per_batch(elements: int, n: int, min_batch: int) -> int:
    """A multiple of the number of threads, because torch.topk gives each thread whole rows."""
    threads = torch.get_num_threads()
    wanted = max(elements // _BATCHES_PER_INPUT, min_batch, _MIN_BATCH_PER_THREAD * threads)
    per_thread = min(wanted // threads, _MAX_BATCH_PER_THREAD)
    return max(per_thread // n, 1) * threads


def _batches(shape: tuple[int, ...], max_rows: int) -> Iterator[tuple[int | slice, ...]]:
    """Subscripts that cover `shape`, each with at most `max_rows` of its entries."""
    inner_rows = math.prod(shape[1:])
    if inner_rows <= max_rows:
        step = max_rows // inner_rows
        for start in range(0, shape[0], step):
            yield (slice(start, start + step),)
    else:
        for position in range(shape[0]):
            for inner in _batches(shape[1:], max_rows):
                yield (position, *inner)


def _top_of_batch(
    batch: torch.Tensor, k: int, largest: bool, sorted: bool, lengths: torch.Tensor | None
) -> tuple[torch.Tensor, torch.Tensor]:
    """Along the last axis of a view with any strides."""
    rows = batch if batch.ndim == 2 else batch.reshape(-1, batch.shape[-1])
    if rows.stride(1) != 1:
        rows = rows.contiguous()
    if lengths is None:
        values, indices = top_of_rows(rows, k, largest, sorted)
    else:
        values, indices = _top_of_ragged_rows(rows, k, largest, lengths.reshape(-1, 1).long())
    if batch.ndim == 2:
        return values, indices
    shape = (*batch.shape[:-1], k)
    return values.view(shape), indices.view(shape)


def _top_of_ragged_rows(
    rows: torch.Tensor, k: int, largest: bool, lengths: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Always sorted, because the slots that a short row cannot fill must come last."""
    shortest, longest = (int(length) for length in lengths.aminmax())
    rows = rows[:, : max(longest, k)]
    if shortest < rows.shape[1]:
        # The padding ranks last. A real element of the same value still beats it, by its lower index.
        last = math.nan if rows.is_floating_point() and not largest else worst_value(rows.dtype, largest)
        padding = bits_of(rows.new_full((), last))
        is_real = torch.arange(rows.shape[1], device=rows.device) < lengths
        rows = torch.where(is_real, bits_of(rows), padding).view(rows.dtype)
    values, indices = top_of_rows(rows, k, largest, True)
    if shortest < k:
        unfilled = torch.arange(k, device=rows.device) >= lengths
        values.masked_fill_(unfilled, worst_value(rows.dtype, largest))
        indices.masked_fill_(unfilled, -1)
    return values, indices
