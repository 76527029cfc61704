"""The streaming top-k: a program walks a tile of rows block by block, and folds each block into a running top-k."""

import triton
import triton.language as tl

from topklab.kernels import tiles


# Addresses come as integers and nothing before `log` is specialised, so one compile serves every shape, direction,
# index dtype and kind of lengths. The arguments up to there are those of kernels/layout.py.
@triton.jit(do_not_specialize=range(18))
def streaming_topk(
    x_address: tl.int64,
    values_address: tl.int64,
    indices_address: tl.int64,
    lengths_address: tl.int64,
    n_rows: tl.int64,
    n: tl.int32,
    k: tl.int32,
    inner: tl.int64,
    outer_stride: tl.int64,
    axis_stride: tl.int64,
    inner_stride: tl.int64,
    out_outer_stride: tl.int64,
    out_axis_stride: tl.int64,
    out_inner_stride: tl.int64,
    wide_indices: tl.int32,
    wide_lengths: tl.int32,
    largest: tl.int32,
    filler_bits: tl.int64,
    log: tl.tensor,
    DTYPE: tl.constexpr,
    BITS: tl.constexpr,
    VECTOR: tl.constexpr,  # above 1: rows are dense, and they start and end on multiples of this many elements
    SWEEPS: tl.constexpr,  # whether k exceeds SLOTS
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    SLOTS: tl.constexpr,
) -> None:
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    live = rows < n_rows
    rows = tl.minimum(rows, n_rows - 1)  # Rows past the end read the last row again, so the loads need no row mask.
    x = _pointer(x_address, DTYPE)
    if VECTOR > 1:
        # None of this changes a value. It shows the compiler the alignment that it needs to use 16-byte loads.
        x = tl.multiple_of(x_address.to(tl.int64).to(x.dtype), 16)
        axis_stride = 1
        n = n // VECTOR * VECTOR
        outer_stride = outer_stride // VECTOR * VECTOR
        inner_stride = inner_stride // VECTOR * VECTOR
    x += rows // inner * outer_stride + rows % inner * inner_stride
    out = rows // inner * out_outer_stride + rows % inner * out_inner_stride
    lengths = _lengths(lengths_address, wide_lengths, rows, n)

    slots = tl.arange(0, SLOTS)[None, :]
    offsets = tl.arange(0, COLUMNS)[None, :]
    blocks = tl.cdiv(n, COLUMNS)
    sweeps = tl.cdiv(k, SLOTS) if SWEEPS else 1
    # A k above SLOTS takes several sweeps over the row. Each looks only at what ranks after the last winner so far.
    last_key = tl.full([ROWS, 1], 2**63 - 1, tl.int64)
    last_index = tl.full([ROWS, 1], -1, tl.int64)
    for sweep in range(sweeps):
        best = tiles.empty([ROWS, SLOTS], BITS)
        # The walk goes backwards, so only its first load can cross the end of the row.
        columns = (blocks - 1) * COLUMNS + offsets
        prefetched = tl.load(x + columns.to(tl.int64) * axis_stride, columns < n)
        for step in range(blocks):
            block = blocks - 1 - step
            columns = block * COLUMNS + offsets
            keys = tiles.ordered_keys(prefetched, largest)
            prefetched = tl.load(x + (columns - COLUMNS).to(tl.int64) * axis_stride, block > 0)
            in_play = columns < lengths
            if SWEEPS:
                in_play &= (keys < last_key) | ((keys == last_key) & (columns > last_index))
            best = tiles.merge(best, tiles.pack(keys, columns, in_play, BITS))
            if log is not None:
                record = log + (((rows * sweeps + sweep) * blocks + block) * SLOTS + slots) * 2
                tl.store(record, tiles.indices_of(best), live)
                tl.store(record + 1, tiles.keys_of(best), live)

        winners = tiles.indices_of(best).to(tl.int64)
        ranks = (sweep * SLOTS + slots).to(tl.int64)
        targets = out + ranks * out_axis_stride
        wanted = live & (ranks < k)
        _copy_values(values_address, targets, x + winners * axis_stride, winners >= 0, filler_bits, wanted)
        tl.store(_pointer(indices_address, tl.int64) + targets, winners, wanted & (wide_indices != 0))
        tl.store(_pointer(indices_address, tl.int32) + targets, winners, wanted & (wide_indices == 0))
        if SWEEPS:
            last_key = _last_slot(tiles.keys_of(best).to(tl.int64))
            last_index = _last_slot(winners)
            lengths = tl.where(last_index < 0, 0, lengths)  # This row has run out of elements.


@triton.jit
def _pointer(address: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    return address.to(tl.int64).to(tl.pointer_type(DTYPE))


@triton.jit
def _lengths(address: tl.tensor, wide: tl.tensor, rows: tl.tensor, n: tl.tensor) -> tl.tensor:
    """Clamped to 0..n; n for every row if the address is null."""
    narrow = tl.load(_pointer(address, tl.int32) + rows, (address != 0) & (wide == 0), n)
    lengths = tl.load(_pointer(address, tl.int64) + rows, (address != 0) & (wide != 0), narrow.to(tl.int64))
    return tl.minimum(tl.maximum(lengths, 0), n).to(tl.int32)


@triton.jit
def _copy_values(
    address: tl.tensor, targets: tl.tensor, sources: tl.tensor, found: tl.tensor, filler: tl.tensor, wanted: tl.tensor
) -> None:
    """As integers, so that every bit survives."""
    RAW: tl.constexpr = tiles.signed_type(sources.dtype.element_ty.primitive_bitwidth)
    bits = tl.load(sources.to(tl.pointer_type(RAW)), wanted & found, filler.to(RAW))
    tl.store(_pointer(address, RAW) + targets, bits, wanted)


@triton.jit
def _last_slot(tile: tl.tensor) -> tl.tensor:
    SLOTS: tl.constexpr = tile.shape[1]
    return tl.sum(tl.where(tl.arange(0, SLOTS)[None, :] == SLOTS - 1, tile, 0), 1, keep_dims=True)
