"""A block-wide bitonic sort of entries in shared memory. Stages within 32 positions run in registers, by shuffles."""

from typing import NamedTuple

from cutlass import Constexpr, Int32, Int64, const_expr, cute, range_constexpr

from topklab.kernels.cute.device.exchange import across_lanes, in_order
from topklab.kernels.cute.device.rows import at
from topklab.kernels.cute.device.sizes import WARP

_WARP_LEVELS = 5


class Sorter(NamedTuple):
    thread: Int32
    threads: Int32
    entries: cute.Pointer
    width: Int32  # of `entries`: whole warps
    trace: Int64  # the address of snapshot 0, which shows the entries before the first stage


@cute.jit
def sort(sorter: Sorter, keep: Int32, stable: Constexpr, traced: Constexpr) -> None:
    """Sort the first `keep` entries. Needs a barrier before it; afterwards a thread may read the positions it owns."""
    sort_warps(sorter, keep, stable, traced)
    size, stage = Int32(2 * WARP), Int32(1 + _WARP_LEVELS * (_WARP_LEVELS + 1) // 2)
    while size <= keep:
        mask, distance = size - 1, size >> 1
        while distance >= WARP:
            cute.arch.sync_threads()
            shared_stage(sorter, mask, distance, stage, stable, traced)
            mask, distance, stage = distance >> 1, distance >> 1, stage + 1
        cute.arch.sync_threads()
        clean_warps(sorter, stage, stable, traced)
        size, stage = size << 1, stage + _WARP_LEVELS


@cute.jit
def sort_warps(sorter: Sorter, keep: Int32, stable: Constexpr, traced: Constexpr) -> None:
    position = sorter.thread
    while position < sorter.width:
        entry = sorter.entries[position]
        for level in range_constexpr(_WARP_LEVELS):
            if keep > 1 << level:
                stage = const_expr(1 + level * (level + 1) // 2)
                entry = across_lanes(entry, (2 << level) - 1, position & 1 << level == 0, stable)
                record(sorter, stage, position, entry, traced)
                entry = clean(sorter, position, entry, level, stage + 1, stable, traced)
        sorter.entries[position] = entry
        position = position + sorter.threads


@cute.jit
def clean_warps(sorter: Sorter, stage: Int32, stable: Constexpr, traced: Constexpr) -> None:
    position = sorter.thread
    while position < sorter.width:
        entry = sorter.entries[position]
        sorter.entries[position] = clean(sorter, position, entry, _WARP_LEVELS, stage, stable, traced)
        position = position + sorter.threads


def clean(
    sorter: Sorter, position: Int32, entry: Int64, levels: int, stage: Int32 | int, stable: bool, traced: bool
) -> Int64:
    """Sort bitonic runs of 2^levels lanes."""
    for step in range(levels):
        distance = 1 << levels - 1 - step
        entry = across_lanes(entry, distance, position & distance == 0, stable)
        record(sorter, stage + step, position, entry, traced)
    return entry


@cute.jit
def shared_stage(
    sorter: Sorter, mask: Int32, distance: Int32, stage: Int32, stable: Constexpr, traced: Constexpr
) -> None:
    """Exchange between every position p and p ^ mask, where `distance` is the top bit of `mask`."""
    pair = sorter.thread
    while pair < sorter.width >> 1:
        low = pair + (pair & -distance)
        better, worse = in_order(sorter.entries[low], sorter.entries[low ^ mask], stable)
        sorter.entries[low], sorter.entries[low ^ mask] = better, worse
        record(sorter, stage, low, better, traced)
        record(sorter, stage, low ^ mask, worse, traced)
        pair = pair + sorter.threads


def record(sorter: Sorter, stage: Int32 | int, position: Int32, entry: Int64, traced: bool) -> None:
    if traced:
        at(Int64, sorter.trace, stage * sorter.width + position)[0] = entry
