"""What the slots hold. The twin of stages.cuh, with entries as int64: the device's, less 2^63."""

from dataclasses import dataclass

import torch

from topklab.core.keys import signed_key
from topklab.kernels.atomic.plan import INDEX_BITS, Stage

EMPTY = torch.iinfo(torch.int64).min


def entries_of(stage: Stage, keys: torch.Tensor, winners: torch.Tensor | None) -> torch.Tensor:
    """[rows, n] ordered keys to entries. `winners` are the final slots of the stage before."""
    plain = keys.long() + (EMPTY - torch.iinfo(keys.dtype).min)
    if stage == "keys":
        return plain
    high = plain ^ EMPTY if winners is None else torch.searchsorted(winners.flip(1), plain.contiguous(), right=True)
    bits = INDEX_BITS[stage]
    inverted_indices = (1 << bits) - 1 - torch.arange(keys.shape[1])
    entries = ((high << bits) | inverted_indices) ^ EMPTY
    return entries if winners is None else entries.masked_fill(high == 0, EMPTY)


def indices_of(stage: Stage, entries: torch.Tensor) -> torch.Tensor:
    return (~entries & ((1 << INDEX_BITS[stage]) - 1)).masked_fill(entries == EMPTY, -1)


@dataclass(frozen=True)
class Decoder:
    """From one row's entries back to ordered keys and indices."""

    stage: Stage
    dtype: torch.dtype
    winners: list[int]  # the final slots of the stage before

    def __call__(self, entry: int) -> tuple[int, int]:
        if self.stage == "keys" or entry == EMPTY:
            return signed_key(entry - EMPTY, self.dtype), -1
        index_range = 1 << INDEX_BITS[self.stage]
        high, inverted = divmod(entry - EMPTY, index_range)
        key = high if self.stage == "packed" else self.winners[-high] - EMPTY
        return signed_key(key, self.dtype), index_range - 1 - inverted
