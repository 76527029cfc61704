"""The bitonic network of both kernels, as a list of stages, and its CPU model.

Every exchange leaves the better entry at the lower position, so no stage has a direction: two sorted runs are joined by
comparing each position with its mirror image. Runs stop growing at `keep`. From there on the row is folded in half,
which keeps the better entry of each mirrored pair, until one run is left.
"""

from typing import Literal, NamedTuple

import torch

from topklab.core.integers import next_power_of_two

EMPTY = -(1 << 63)  # the entry of a position that holds no element: the lowest key, and index -1
_INDEX_MASK = (1 << 32) - 1


class Stage(NamedTuple):
    kind: Literal["mirror", "clean", "fold"]
    mask: int  # position p meets p ^ mask
    width: int  # the positions that are left afterwards


def stages(width: int, keep: int) -> list[Stage]:
    """What sorts the best `keep` of `width` entries into the first positions. Both are powers of two."""

    def clean(run: int, live: int) -> list[Stage]:
        return [Stage("clean", run >> level, live) for level in range(1, run.bit_length())]

    found: list[Stage] = []
    for level in range(1, keep.bit_length()):
        found += [Stage("mirror", (1 << level) - 1, width), *clean(1 << (level - 1), width)]
    for level in range(1, (width // keep).bit_length()):
        found += [Stage("fold", (width >> (level - 1)) - 1, width >> level), *clean(keep, width >> level)]
    return found


def entries_of(keys: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
    """A key above an inverted index, as in the kernels. Index -1 makes an empty entry."""
    return ((keys.long() << 32) | (~indices & _INDEX_MASK)).masked_fill_(indices < 0, EMPTY)


def keys_in(entries: torch.Tensor) -> torch.Tensor:
    return entries >> 32


def indices_in(entries: torch.Tensor) -> torch.Tensor:
    return (~entries).int().long()


def exchange(entries: torch.Tensor, stage: Stage, stable: bool = True) -> torch.Tensor:
    """[rows, positions] entries after a stage. Unless `stable`, keys alone are compared and tied entries stay put."""
    low, high = entries.view(len(entries), -1, 2, 1 << (stage.mask.bit_length() - 1)).unbind(2)
    high = high if stage.kind == "clean" else high.flip(-1)
    swap = high > low if stable else keys_in(high) > keys_in(low)
    better = torch.where(swap, high, low)
    if stage.kind == "fold":
        return better.flatten(1)
    worse = torch.where(swap, low, high)
    return torch.stack((better, worse if stage.kind == "clean" else worse.flip(-1)), 2).flatten(1)


def register_network(width: int, k: int) -> list[Stage]:
    """It runs for unsorted results too: the network is how this kernel selects."""
    return stages(width, next_power_of_two(k))


def radix_network(k: int, sorted: bool) -> list[Stage]:
    return stages(next_power_of_two(k), next_power_of_two(k)) if sorted else []
