"""Trace records, and making them from the tensors that a kernel or its model recorded.

Keys are those of core.keys.ordered_keys. A position that holds no element has index -1 and the key -2^31.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import torch

from topklab.core.errors import TraceTooLargeError
from topklab.core.trace import Step
from topklab.kernels.cute.device.sizes import BINS, PASS_WORDS, PASSES
from topklab.kernels.cute.network import Stage, indices_in, keys_in

_MAX_WORDS = 1 << 23  # each becomes a few Python objects


@dataclass(frozen=True)
class Load(Step):
    """The row in a warp's registers: position p is slot p // 32 of lane p % 32."""

    keys: tuple[int, ...]
    indices: tuple[int, ...]


@dataclass(frozen=True)
class RadixPass(Step):
    """Bytes are those of the unsigned key, key + 2^31; pass 0 takes the top one."""

    number: int
    histogram: tuple[int, ...]  # of this byte, among the keys that begin with the bytes chosen so far
    byte: int  # of the k-th key
    remaining: int  # the winners still to be found in the chosen bin


@dataclass(frozen=True)
class Gather(Step):
    """The winners in shared memory: first those above the k-th key, then its ties."""

    threshold: int  # the k-th key
    above: tuple[int, ...]  # the indices of the keys above it, ascending
    ties: int  # how many of its ties won
    keys: tuple[int, ...]  # by slot
    indices: tuple[int, ...]


@dataclass(frozen=True)
class BitonicStage(Step):
    """Each position p meets p ^ mask, and the better entry takes the lower position. A fold drops the upper half."""

    number: int
    kind: str  # "mirror", "clean" or "fold"
    mask: int
    keys: tuple[int, ...]  # afterwards, by position
    indices: tuple[int, ...]
    exchanges: tuple[tuple[int, int], ...]  # the (lower, upper) positions that swapped


@dataclass(frozen=True)
class RacedGather(Gather):
    """The fast mode's: slots go to the threads in the order in which they reach a counter."""

    keys: tuple[int, ...] = field(compare=False)
    indices: tuple[int, ...] = field(compare=False)


@dataclass(frozen=True)
class RacedStage(BitonicStage):
    """A stage after a RacedGather."""

    keys: tuple[int, ...] = field(compare=False)
    indices: tuple[int, ...] = field(compare=False)
    exchanges: tuple[tuple[int, int], ...] = field(compare=False)


def trace_words(passes: int, network: Sequence[Stage], width: int) -> int:
    """The 64-bit words that one row's trace takes."""
    return passes * PASS_WORDS + (1 + len(network)) * width


def check_size(rows: int, words: int) -> None:
    if rows * words > _MAX_WORDS:
        raise TraceTooLargeError(f"a trace holds at most {_MAX_WORDS} counts and keys, not {rows} rows of {words}")


def register_steps(network: Sequence[Stage], snapshots: Sequence[torch.Tensor]) -> list[Step]:
    """From [rows, width] entries before the network and after each of its stages."""
    steps: list[Step] = []
    for row, entries in enumerate(snapshots[0]):
        steps += [Load(row, *_unpacked(entries)), *_stage_steps(BitonicStage, row, network, snapshots)]
    return steps


def radix_steps(
    passes: torch.Tensor, network: Sequence[Stage], snapshots: Sequence[torch.Tensor], k: int, stable: bool
) -> list[Step]:
    """The same, after [rows, PASSES, PASS_WORDS] pass records."""
    gather, stage = (Gather, BitonicStage) if stable else (RacedGather, RacedStage)
    steps: list[Step] = []
    for row, records in enumerate(passes.tolist()):
        made = [
            RadixPass(row, number, tuple(records[number][:BINS]), *records[number][BINS:]) for number in range(PASSES)
        ]
        threshold = int.from_bytes(bytes(step.byte for step in made), "big") - (1 << 31)
        keys, indices = _unpacked(snapshots[0][row, :k])
        above = tuple(sorted(index for key, index in zip(keys, indices, strict=True) if key > threshold))
        steps += [*made, gather(row, threshold, above, made[-1].remaining, keys, indices)]
        steps += _stage_steps(stage, row, network, snapshots)
    return steps


def _stage_steps(
    kind: type[BitonicStage], row: int, network: Sequence[Stage], snapshots: Sequence[torch.Tensor]
) -> Iterator[BitonicStage]:
    for number, stage in enumerate(network):
        before, after = (snapshot[row, : stage.width] for snapshot in snapshots[number : number + 2])
        moved = (before != after).nonzero().flatten().tolist()
        exchanges = tuple((p, p ^ stage.mask) for p in moved if p < p ^ stage.mask)
        yield kind(row, number, stage.kind, stage.mask, *_unpacked(after), exchanges)


def _unpacked(entries: torch.Tensor) -> tuple[tuple[int, ...], tuple[int, ...]]:
    return tuple(keys_in(entries).tolist()), tuple(indices_in(entries).tolist())
