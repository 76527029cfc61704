"""The Triton kernels. Entries, the tile network and the merge of two sorted runs are those of kernels/tiles.py.

Sizes, strides, k and the direction are run-time arguments that Triton does not specialise on: what it may assume of
them is said by UNIT and VECTOR alone, so that one kernel serves many shapes.

The dimensions have TorchInductor's names. A row lies along r, the reduced axis, and the rows form a grid of y_count by
x_count. A tile is Y * X rows of R columns. Each dimension has a stride in the input, such as x_stride, and one in the
outputs, such as x_out.
"""

import triton
import triton.language as tl

from topklab.kernels import tiles

_SIZES = ["n", "k", "largest", "x_count", "y_count", "part", "parts", "filler"]
_STRIDES = ["x_stride", "y_stride", "r_stride", "x_out", "y_out", "r_out"]


@triton.jit(do_not_specialize=_SIZES + _STRIDES)
def select(
    x: tl.tensor,
    values: tl.tensor,
    indices: tl.tensor,
    partials: tl.tensor,  # [words, rows, parts, k] entries; None unless rows are split
    log: tl.tensor,  # [rows, tiles of a row, k] indices; None unless traced
    k: tl.int32,
    x_count: tl.int64,
    y_count: tl.int64,
    x_stride: tl.int64,
    y_stride: tl.int64,
    r_stride: tl.int64,
    x_out: tl.int64,
    y_out: tl.int64,
    r_out: tl.int64,
    parts: tl.int32,
    filler: tl.int64,  # the bits of a slot that a short row cannot fill
    lengths: tl.tensor,
    n: tl.int32,
    part: tl.int32,  # the columns in each of a row's `parts`
    largest: tl.int32,
    X: tl.constexpr,
    Y: tl.constexpr,
    R: tl.constexpr,
    K: tl.constexpr,
    BITS: tl.constexpr,
    UNIT: tl.constexpr,  # the dimension with stride 1: "r", "x" or ""
    VECTOR: tl.constexpr,  # divides that dimension's size and the other strides
    PERSISTENT: tl.constexpr,
    NETWORK: tl.constexpr,
    TILES: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    """The top k of one part of TILES * Y * X rows."""
    # None of this changes a value. It shows the compiler the alignment that it needs to use vector loads.
    y_stride = y_stride // VECTOR * VECTOR
    x_stride = 1 if UNIT == "x" else x_stride // VECTOR * VECTOR
    r_stride = 1 if UNIT == "r" else r_stride // VECTOR * VECTOR
    x_count = x_count // VECTOR * VECTOR if UNIT == "x" else x_count
    n = n // VECTOR * VECTOR if UNIT == "r" else n

    own_part = tl.program_id(0) % parts
    block = tl.program_id(0) // parts
    x_blocks = tl.cdiv(x_count, TILES * X).to(tl.int32)
    first = own_part * (part // R) * R
    lanes = tl.arange(0, Y * X)[:, None]
    slots = tl.arange(0, K)[None, :]
    for tile in tl.range(TILES, num_stages=STAGES):
        at_x = ((block % x_blocks).to(tl.int64) * TILES + tile) * X + lanes % X
        at_y = (block // x_blocks).to(tl.int64) * Y + lanes // X
        live = (at_x < x_count) & (at_y < y_count)
        row = at_y * x_count + at_x
        source = x + at_y * y_stride + at_x * x_stride
        length = n if lengths is None else tl.minimum(tl.maximum(tl.load(lengths + row, live, 0), 0), n).to(tl.int32)
        wanted = live & (slots < k)

        if PERSISTENT:
            entries = _read(source, r_stride, first, n, length, live, largest, R, BITS)
            best = tiles.tile_topk(entries, K) if NETWORK else _take_greatest(entries, k, slots, BITS)
            _record(log, best, row * tl.cdiv(n, R) + first // R, k, slots, wanted)
        else:
            best = tiles.empty([Y * X, K], BITS)
            for step in range(first // R, tl.cdiv(tl.minimum(first + part, n), R)):
                entries = _read(source, r_stride, step * R, n, length, live, largest, R, BITS)
                best = tiles.merge(best, entries) if NETWORK else _admit(best, entries, k, slots, BITS)
                _record(log, best, row * tl.cdiv(n, R) + step, k, slots, wanted)

        if partials is None:
            target = at_y * y_out + at_x * x_out + slots * r_out
            _write(values + target, indices + target, best, source, r_stride, filler, wanted)
        else:
            target = (row * parts + own_part) * k + slots
            tiles.store_entries(partials + target, x_count * y_count * parts * k, best, wanted)


@triton.jit(do_not_specialize=_SIZES + _STRIDES)
def merge_parts(
    x: tl.tensor,
    values: tl.tensor,
    indices: tl.tensor,
    partials: tl.tensor,
    log: tl.tensor,  # [rows, k], the part that each winner came from; None unless traced
    k: tl.int32,
    x_count: tl.int64,
    y_count: tl.int64,
    x_stride: tl.int64,
    y_stride: tl.int64,
    r_stride: tl.int64,
    x_out: tl.int64,
    y_out: tl.int64,
    r_out: tl.int64,
    parts: tl.int32,
    filler: tl.int64,
    SLOTS: tl.constexpr,
    PARTS: tl.constexpr,
    BITS: tl.constexpr,
) -> None:
    """Write SLOTS candidates of one part to their places in the outputs, if they win.

    A candidate's rank is the number of entries that precede it in all the parts. Each part is sorted, so a binary
    search counts those in it.

    Only empty entries tie. They go by position, so that the ranks are distinct and every output is written.
    """
    row = (tl.program_id(0) // parts).to(tl.int64)
    own_part = tl.program_id(0) % parts
    slots = tl.program_id(1) * SLOTS + tl.arange(0, SLOTS)[:, None]
    others = tl.arange(0, PARTS)[None, :]
    words = x_count * y_count * parts * k
    runs = partials + row * parts * k
    own = tiles.load_entries(runs + own_part * k + slots, words, slots < k, BITS)

    ahead = tl.zeros([SLOTS, PARTS], tl.int32)
    span = k
    while span > 0:  # a binary search: the true count lies in ahead .. ahead + span
        half = (span + 1) // 2
        inside = (others < parts) & (ahead + half <= k)
        probe = tiles.load_entries(runs + others * k + ahead + half - 1, words, inside, BITS)
        precedes = tl.where(others < own_part, ~_above(own, probe), _above(probe, own))
        ahead += tl.where(inside & precedes, half, 0)
        span -= half
    rank = tl.sum(tl.where(others == own_part, slots, ahead), 1, keep_dims=True)

    at_x = row % x_count
    at_y = row // x_count
    target = at_y * y_out + at_x * x_out + rank * r_out
    wanted = (slots < k) & (rank < k)
    _write(values + target, indices + target, own, x + at_y * y_stride + at_x * x_stride, r_stride, filler, wanted)
    if log is not None:
        tl.store(log + row * k + rank, tl.where(tiles.indices_of(own) < 0, -1, own_part), wanted)


@triton.jit
def _read(
    source: tl.tensor,
    r_stride: tl.tensor,
    start: tl.tensor,
    n: tl.tensor,
    length: tl.tensor,
    live: tl.tensor,
    largest: tl.tensor,
    R: tl.constexpr,
    BITS: tl.constexpr,
) -> tl.tuple:
    """One tile as entries. The load stops at n and not at a row's length, which would break up its vectors."""
    columns = start + tl.arange(0, R)[None, :]
    elements = tl.load(source + columns * r_stride, live & (columns < n))
    return tiles.pack(tiles.ordered_keys(elements, largest), columns, live & (columns < length), BITS)


@triton.jit
def _admit(best: tl.tuple, entries: tl.tuple, k: tl.tensor, slots: tl.tensor, BITS: tl.constexpr) -> tl.tuple:
    """Fold a tile into the running result. Only entries above the k-th so far cost a round, and most tiles have few.

    The rounds fill their slots from the last to the first, which gives the rising run that the merge needs.
    """
    kth = _greatest(_where(slots == k - 1, best, tiles.empty(best[0].shape, BITS)))
    rounds = tl.minimum(tl.max(tl.sum(_above(entries, kth).to(tl.int32), 1)), k)
    if rounds > 0:
        best = _merge_rising(best, _take_greatest(entries, rounds, slots ^ (slots.shape[1] - 1), BITS))
    return best


@triton.jit
def _merge_rising(best: tl.tuple, rising: tl.tuple) -> tl.tuple:
    """tiles.merge for a run that is already sorted."""
    shape: tl.constexpr = best[0].shape
    return tiles._reshape(tiles._sort_bitonic_runs(tiles._choose(best, rising, True), shape[1], False, True), shape)


@triton.jit
def _take_greatest(entries: tl.tuple, rounds: tl.tensor, places: tl.tensor, BITS: tl.constexpr) -> tl.tuple:
    """Each round moves every row's greatest entry to the slot whose place is the round's number."""
    taken = tiles.empty([entries[0].shape[0], places.shape[1]], BITS)
    for place in range(rounds):
        top = _greatest(entries)
        taken = _where(places == place, top, taken)
        entries = _where(_above(top, entries), entries, tiles.empty(entries[0].shape, BITS))
    return taken


@triton.jit
def _write(
    values: tl.tensor,
    indices: tl.tensor,
    best: tl.tuple,
    source: tl.tensor,
    r_stride: tl.tensor,
    filler: tl.tensor,
    wanted: tl.tensor,
) -> None:
    """`values` points to integers, so that no conversion touches a NaN's bits."""
    winners = tiles.indices_of(best)
    own = tl.load((source + winners * r_stride).to(values.dtype), wanted & (winners >= 0))
    tl.store(values, tl.where(winners >= 0, own, filler.to(own.dtype)), wanted)
    tl.store(indices, winners, wanted)


@triton.jit
def _record(log: tl.tensor, best: tl.tuple, step: tl.tensor, k: tl.tensor, slots: tl.tensor, wanted: tl.tensor) -> None:
    if log is not None:
        tl.store(log + step * k + slots, tiles.indices_of(best), wanted)


@triton.jit
def _greatest(entries: tl.tuple) -> tl.tuple:
    top = tl.max(entries[0], 1, keep_dims=True)
    if len(entries) == 2:
        return top, tl.max(tl.where(entries[0] == top, entries[1], 0), 1, keep_dims=True)
    else:
        return (top,)


@triton.jit
def _above(a: tl.tuple, b: tl.tuple) -> tl.tensor:
    above = a[0] > b[0]
    if len(a) == 2:
        above |= (a[0] == b[0]) & (a[1] > b[1])
    return above


@triton.jit
def _where(condition: tl.tensor, a: tl.tuple, b: tl.tuple) -> tl.tuple:
    if len(a) == 2:
        return tl.where(condition, a[0], b[0]), tl.where(condition, a[1], b[1])
    else:
        return (tl.where(condition, a[0], b[0]),)
