"""A block finds its row's k-th key a byte at a time, gathers the k winners into shared memory and sorts them.

The block's size and k are run-time values. Shared memory is a Block's fixed part, then max(keep, 32) entries.
"""

from typing import NamedTuple

import cutlass
from cutlass import Constexpr, Int32, Int64, Uint32, const_expr, cute, range_constexpr, select_

from topklab.kernels.cute.device import block_sort
from topklab.kernels.cute.device.rows import (
    EMPTY,
    SIGN,
    Call,
    Row,
    at,
    entry_of,
    keep_parameters,
    key_of,
    locate,
    read_bits,
    run_time_arguments,
    write_winner,
)
from topklab.kernels.cute.device.sizes import (
    BINS,
    HISTOGRAM_WORDS,
    PASS_WORDS,
    PASSES,
    RADIX_MOST_THREADS,
    STATE_WORDS,
    TOTALS_WORDS,
    WARP,
)
from topklab.kernels.cute.device.timer import TimerBuffer, phase, start_timer, stop_timer, timer_argument

# The words of Block.state. THRESHOLD is the lowest key that begins with the bytes chosen so far.
THRESHOLD, REMAINING, ABOVE, TIED = range(STATE_WORDS)


class Block(NamedTuple):
    thread: Int32
    threads: Int32
    histogram: cute.Pointer  # with a spare bin for the keys that do not count
    totals: cute.Pointer  # two buffers with a count per warp
    state: cute.Pointer
    entries: cute.Pointer


class Tile(NamedTuple):
    """What a thread reads in one step of a sweep: `loads` vectors of `vector` elements."""

    vector: int
    loads: int


def compile_arguments(vector: int, loads: int, stable: bool, traced: bool, timed: bool = False) -> tuple[object, ...]:
    return launch, *run_time_arguments(), timer_argument(timed), Tile(vector, loads), stable, traced


@cute.jit
def launch(
    call: Call,
    blocks: Int32,
    threads: Int32,
    timer: TimerBuffer | None,
    tile: Constexpr,
    stable: Constexpr,
    traced: Constexpr,
) -> None:
    kernel = radix_topk(call, timer, tile, stable, traced)
    kernel.launch(grid=(blocks, 1, 1), block=(threads, 1, 1), max_number_threads=(RADIX_MOST_THREADS, 1, 1))


@cute.kernel
def radix_topk(call: Call, timer: TimerBuffer | None, tile: Constexpr, stable: Constexpr, traced: Constexpr) -> None:
    keep_parameters(call)
    start_timer(timer)
    block, row = this_block(), locate(call, cute.arch.block_idx()[0])
    wanted, width = cutlass.min(Int32(call.k), row.length), cutlass.max(call.keep, Int32(WARP))
    clear(block, wanted, width)
    for number in range_constexpr(PASSES):
        cute.arch.sync_threads()
        phase("pass", number + 1)
        count_bytes(call, row, block, number, tile)
        cute.arch.sync_threads()
        if cute.arch.make_warp_uniform(block.thread >> 5) == 0:
            choose_byte(row, block, number, traced)
    cute.arch.sync_threads()
    phase("gather")
    if const_expr(stable):
        gather_in_order(call, row, block, wanted, tile)
    else:
        gather_by_counter(call, row, block, wanted, tile)
    cute.arch.sync_threads()
    sorter = block_sort.Sorter(block.thread, block.threads, block.entries, width, row.trace + 8 * PASSES * PASS_WORDS)
    if const_expr(traced):
        for position in range(block.thread, width, block.threads):
            block_sort.record(sorter, 0, position, block.entries[position], traced)
    if call.sorted != 0:
        phase("sort")
        block_sort.sort(sorter, call.keep, stable, traced)
    phase("write")
    rank = block.thread
    while rank < Int32(call.k):
        write_winner(call, row, rank, block.entries[rank])
        rank = rank + block.threads
    stop_timer()


def this_block() -> Block:
    histogram = cute.arch.get_dyn_smem(Int32, alignment=16)
    totals = histogram + HISTOGRAM_WORDS
    state = totals + TOTALS_WORDS
    entries = cute.recast_ptr(state + STATE_WORDS, dtype=Int64)
    return Block(cute.arch.thread_idx()[0], cute.arch.block_dim()[0], histogram, totals, state, entries)


@cute.jit
def clear(block: Block, wanted: Int32, width: Int32) -> None:
    if block.thread < WARP:
        for step in range_constexpr(BINS // WARP):
            block.histogram[block.thread + step * WARP] = Int32(0)
    if block.thread == 0:
        block.state[THRESHOLD], block.state[REMAINING] = Int32(SIGN), wanted
        block.state[ABOVE], block.state[TIED] = Int32(0), Int32(0)
    position = wanted + block.thread
    while position < width:
        block.entries[position] = Int64(EMPTY)
        position = position + block.threads


@cute.jit
def read_tile(call: Call, row: Row, first: Int32, step: Int32, tile: Constexpr) -> cute.Tensor:
    """bits[element, load] of the vectors that start at first + load * step. A vector lies wholly in or past the row."""
    bits = cute.make_rmem_tensor((tile.vector, tile.loads), Int32)
    bits.fill(0)
    for load in range_constexpr(tile.loads):
        index = first + load * step
        if index < row.length:
            if const_expr(tile.vector == 1):
                bits[0, load] = read_bits(call, row, index)
            else:
                vector = cute.make_tensor(at(Int32, row.input, index, 4 * tile.vector), tile.vector)
                cute.autovec_copy(vector, bits[None, load])
    return bits


@cute.jit
def count_bytes(call: Call, row: Row, block: Block, number: Constexpr, tile: Constexpr) -> None:
    """Count byte `number`, from the top, of the keys that begin with the bytes chosen so far."""
    threshold = block.state[THRESHOLD]
    first, step = block.thread * tile.vector, block.threads * tile.vector
    while first < row.length:
        bits = read_tile(call, row, first, step, tile)
        for load in range_constexpr(tile.loads):
            if first + load * step < row.length:
                # The chosen bytes cancel, so a key that counts leaves a number below BINS.
                bins = [
                    Uint32(key_of(call, bits[element, load]) ^ threshold) >> 24 - 8 * number
                    for element in range(tile.vector)
                ]
                if cutlass.min(bins) < BINS:  # one branch per vector; most keys of the later passes end here
                    for element in range_constexpr(tile.vector):
                        take_number(block.histogram + Int32(cutlass.min(bins[element], Uint32(BINS))))
        first = first + tile.loads * step


def take_number(counter: cute.Pointer) -> Int32:
    return cute.arch.atomic_add(counter, Int32(1), sem="relaxed", scope="cta")


@cute.jit
def choose_byte(row: Row, block: Block, number: Constexpr, traced: Constexpr) -> None:
    """One warp finds the bin that holds the k-th key, and clears the histogram. Lane 0 takes the highest bins."""
    share = const_expr(BINS // WARP)
    lowest = BINS - share - share * block.thread
    mine, counts = cute.make_tensor((block.histogram + lowest).align(16), share), cute.make_rmem_tensor(share, Int32)
    cute.autovec_copy(mine, counts)
    mine.fill(0)
    remaining, total = block.state[REMAINING], Int32(0)
    for offset in range_constexpr(share):
        total = total + counts[offset]
    left = remaining - (warp_prefix_sum(block.thread, total) - total)
    cute.arch.sync_warp()
    if (left > 0) & (left <= total):
        byte, searching = lowest + share - 1, cutlass.Boolean(True)
        for offset in range_constexpr(share - 1, 0, -1):
            searching = searching & (left > counts[offset])
            byte, left = select_(searching, byte - 1, byte), select_(searching, left - counts[offset], left)
        block.state[THRESHOLD] = block.state[THRESHOLD] ^ byte << 24 - 8 * number
        block.state[REMAINING] = left
    if const_expr(traced):
        cute.arch.sync_warp()
        record = at(Int64, row.trace, number * PASS_WORDS)
        for offset in range_constexpr(share):
            record[lowest + offset] = Int64(counts[offset])
        if block.thread == 0:
            record[BINS] = Int64((block.state[THRESHOLD] ^ SIGN) >> 24 - 8 * number & BINS - 1)
            record[BINS + 1] = Int64(block.state[REMAINING])


def warp_prefix_sum(lane: Int32, count: Int32) -> Int32:
    """Inclusive."""
    for distance in (1, 2, 4, 8, 16):
        before = cute.arch.shuffle_sync_up(count, distance, mask_and_clamp=0)
        count = select_(lane >= distance, count + before, count)
    return count


@cute.jit
def gather_by_counter(call: Call, row: Row, block: Block, wanted: Int32, tile: Constexpr) -> None:
    """Keys above the threshold, then as many ties as fit, each in the order in which they reach a shared counter."""
    threshold, ties = block.state[THRESHOLD], block.state[REMAINING]
    first, step = block.thread * tile.vector, block.threads * tile.vector
    while first < row.length:
        bits = read_tile(call, row, first, step, tile)
        for load in range_constexpr(tile.loads):
            if first + load * step < row.length:
                for element in range_constexpr(tile.vector):
                    key = key_of(call, bits[element, load])
                    if key >= threshold:
                        slot = take_number(block.state + select_(key == threshold, Int32(TIED), Int32(ABOVE)))
                        slot = slot + select_(key == threshold, wanted - ties, Int32(0))
                        if slot < wanted:
                            block.entries[slot] = entry_of(key, first + load * step + element)
        first = first + tile.loads * step


@cute.jit
def gather_in_order(call: Call, row: Row, block: Block, wanted: Int32, tile: Constexpr) -> None:
    """Keys above the threshold, then as many ties as fit, each by index. A thread's elements are neighbours here."""
    threshold, ties = block.state[THRESHOLD], block.state[REMAINING]
    share = const_expr(tile.vector * tile.loads)
    keys = cute.make_rmem_tensor(share, Int32)
    start, buffer, next_above, next_tied = Int32(0), Int32(0), Int32(0), wanted - ties
    while start < row.length:
        first = start + block.thread * share
        bits = read_tile(call, row, first, Int32(tile.vector), tile)
        counts = Int32(0)  # ties in the upper half, keys above in the lower; a tile has fewer than 2^15 elements
        for i in range_constexpr(share):
            keys[i] = select_(first + (i - i % tile.vector) < row.length, key_of(call, bits[i]), Int32(SIGN))
            counts = counts + Int32(keys[i] > threshold) + (Int32(keys[i] == threshold) << 16)
        before, total = block_prefix_sum(block, buffer, counts)
        if counts != 0:
            above, tied = next_above + (before & 0xFFFF), next_tied + (before >> 16)
            for i in range_constexpr(share):
                slot = select_(keys[i] == threshold, tied, above)
                if (keys[i] >= threshold) & (slot < wanted):
                    block.entries[slot] = entry_of(keys[i], first + i)
                above, tied = above + Int32(keys[i] > threshold), tied + Int32(keys[i] == threshold)
        next_above, next_tied = next_above + (total & 0xFFFF), next_tied + (total >> 16)
        start, buffer = start + block.threads * share, buffer ^ WARP


@cute.jit
def block_prefix_sum(block: Block, buffer: Int32, count: Int32) -> tuple[Int32, Int32]:
    """The sum over earlier threads, and over all. Calls alternate buffers, so one barrier each is enough."""
    lane, warp = block.thread & WARP - 1, block.thread >> 5
    inclusive = warp_prefix_sum(lane, count)
    if lane == WARP - 1:
        block.totals[buffer + warp] = inclusive
    cute.arch.sync_threads()
    of_warp = Int32(0)
    if lane < block.threads >> 5:
        of_warp = block.totals[buffer + lane]
    earlier = cute.arch.warp_redux_sync(select_(lane < warp, of_warp, Int32(0)), "add")
    return earlier + inclusive - count, cute.arch.warp_redux_sync(of_warp, "add")
