"""A warp holds a row in registers and runs a bitonic network on it.

Position p is slot p // 32 of lane p % 32, so loads coalesce at any alignment. Slots are indexed by constants only;
the stages that k needs are chosen at run time by branches that the whole grid takes alike. (`int.bit_length(slots)`
keeps `slots` a constant: the DSL turns the object of a method call under a branch into a run-time value.)
"""

from typing import NamedTuple

from cutlass import Boolean, Constexpr, Int32, Int64, const_expr, cute, range_constexpr, select_

from topklab.kernels.cute.device.exchange import across_lanes, in_order, mirrored
from topklab.kernels.cute.device.rows import (
    EMPTY,
    Call,
    Row,
    at,
    entry_of,
    keep_parameters,
    key_of,
    locate,
    run_time_arguments,
    write_winner,
)
from topklab.kernels.cute.device.sizes import REGISTER_MOST_THREADS, WARP
from topklab.kernels.cute.device.timer import TimerBuffer, phase, start_timer, stop_timer, timer_argument


class Warp(NamedTuple):
    lane: Int32
    entries: cute.Tensor  # this lane's slots
    cursor: cute.Tensor  # the address of the next snapshot


def compile_arguments(slots: int, traced: bool, timed: bool = False) -> tuple[object, ...]:
    return launch, *run_time_arguments(), timer_argument(timed), slots, traced


@cute.jit
def launch(
    call: Call, blocks: Int32, threads: Int32, timer: TimerBuffer | None, slots: Constexpr, traced: Constexpr
) -> None:
    kernel = register_topk(call, timer, slots, traced)
    kernel.launch(grid=(blocks, 1, 1), block=(threads, 1, 1), max_number_threads=(REGISTER_MOST_THREADS, 1, 1))


@cute.kernel
def register_topk(call: Call, timer: TimerBuffer | None, slots: Constexpr, traced: Constexpr) -> None:
    keep_parameters(call)
    start_timer(timer)
    thread, warps = cute.arch.thread_idx()[0], cute.arch.block_dim()[0] >> 5
    number = Int64(cute.arch.block_idx()[0]) * Int64(warps) + Int64(cute.arch.make_warp_uniform(thread >> 5))
    if number < call.rows:
        row = locate(call, Int32(number))
        warp = Warp(thread & WARP - 1, cute.make_rmem_tensor(slots, Int64), cute.make_rmem_tensor(1, Int64))
        warp.cursor[0] = row.trace
        phase("load")
        load(call, row, warp, slots)
        snapshot(warp, slots, traced)
        phase("sort runs")
        sort_runs(warp, call.keep, slots, traced)
        phase("fold runs")
        fold_runs(warp, call.keep, slots, traced)
        phase("write")
        store(call, row, warp, slots)
    stop_timer()


def load(call: Call, row: Row, warp: Warp, slots: int) -> None:
    """Every load is in flight before the first is used."""
    indices = [warp.lane + slot * WARP for slot in range(slots)]
    address, loaded = row.input + 4 * Int64(warp.lane) * call.axis_stride, []
    for index in indices:
        loaded.append(read_if(index < row.length, address))
        address = address + 4 * WARP * call.axis_stride
    for slot, (index, bits) in enumerate(zip(indices, loaded, strict=True)):
        warp.entries[slot] = select_(index < row.length, entry_of(key_of(call, bits), index), Int64(EMPTY))


@cute.jit
def read_if(wanted: Boolean, address: Int64) -> Int32:
    bits = Int32(0)
    if wanted:
        bits = at(Int32, address)[0]
    return bits


@cute.jit
def sort_runs(warp: Warp, keep: Int32, slots: Constexpr, traced: Constexpr) -> None:
    """Afterwards every run of `keep` positions is sorted."""
    size = Int32(2)
    while size <= keep:
        if size <= WARP:
            lane_stage(warp, size - 1, size >> 1, slots, traced)
        for level in range_constexpr(1, int.bit_length(slots)):
            if size == WARP << level:
                mirror_slots(warp, 1 << level, slots, traced)
        clean(warp, size >> 1, slots, traced)
        size = size << 1


@cute.jit
def fold_runs(warp: Warp, keep: Int32, slots: Constexpr, traced: Constexpr) -> None:
    """Halve the row until one run is left. The better of each mirrored pair make bitonic runs that hold the winners."""
    for level in range_constexpr(1, int.bit_length(slots)):
        live = const_expr(slots >> level)
        if keep <= live * WARP:
            for slot in range_constexpr(live):
                warp.entries[slot] = in_order(warp.entries[slot], mirrored(warp.entries[2 * live - 1 - slot]))[0]
            snapshot(warp, live, traced)
            clean(warp, keep, live, traced)
    size = Int32(WARP)
    while size > keep:
        lane_stage(warp, size - 1, size >> 1, 1, traced)
        clean(warp, keep, 1, traced)
        size = size >> 1


@cute.jit
def clean(warp: Warp, run: Int32, live: Constexpr, traced: Constexpr) -> None:
    """Sort bitonic runs of `run` positions in the first `live` slots."""
    for level in range_constexpr(1, int.bit_length(live)):
        if run > (live >> level) * WARP:
            slot_stage(warp, live >> level, live, traced)
    distance = select_(run < WARP, run, Int32(WARP)) >> 1
    while distance > 0:
        lane_stage(warp, distance, distance, live, traced)
        distance = distance >> 1


def lane_stage(warp: Warp, mask: Int32, top_bit: Int32, live: int, traced: bool) -> None:
    lower = warp.lane & top_bit == 0
    for slot in range(live):
        warp.entries[slot] = across_lanes(warp.entries[slot], mask, lower)
    snapshot(warp, live, traced)


def slot_stage(warp: Warp, distance: int, live: int, traced: bool) -> None:
    entries = warp.entries
    for slot in range(live):
        if not slot & distance:
            entries[slot], entries[slot + distance] = in_order(entries[slot], entries[slot + distance])
    snapshot(warp, live, traced)


def mirror_slots(warp: Warp, size: int, live: int, traced: bool) -> None:
    """The first stage of merging two sorted runs into one of `size` slots."""
    for slot in range(live):
        if slot < (partner := slot ^ size - 1):
            low, high = warp.entries[slot], warp.entries[partner]
            warp.entries[slot] = in_order(low, mirrored(high))[0]
            warp.entries[partner] = in_order(mirrored(low), high)[1]
    snapshot(warp, live, traced)


@cute.jit
def store(call: Call, row: Row, warp: Warp, slots: Constexpr) -> None:
    """Winners leave from slot 0, and the slots move up, so that one copy of the code serves every k."""
    rank = warp.lane
    while rank < Int32(call.k):
        write_winner(call, row, rank, warp.entries[0])
        for slot in range_constexpr(slots - 1):
            warp.entries[slot] = warp.entries[slot + 1]
        rank = rank + WARP


def snapshot(warp: Warp, live: int, traced: bool) -> None:
    if traced:
        for slot in range(live):
            at(Int64, warp.cursor[0], warp.lane + slot * WARP)[0] = warp.entries[slot]
        warp.cursor[0] = warp.cursor[0] + 8 * WARP * cute.size(warp.entries)
