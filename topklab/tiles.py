"""Top-k inside Triton kernels of your own, along the last axis of a tile. Importing this module imports Triton.

`topk` ranks one tile. For rows that are longer than a tile, keep a running top K of *entries*:

    best = tiles.empty([ROWS, K], BITS)
    for start in range(0, n, COLUMNS):
        ...
        best = tiles.merge(best, tiles.pack(tiles.ordered_keys(x, True), columns, columns < n, BITS))
    values, indices = tiles.values_of(best, x.dtype, True), tiles.indices_of(best)

BITS is `entry_bits(dtype, n)`, computed on the host. K and the tile's sides are powers of two.
"""

import triton
import triton.language as tl

from topklab.kernels.tile_entries import entry_bits
from topklab.kernels.tiles import empty, indices_of, keys_of, merge, ordered_keys, pack, signed_type, tile_topk

__all__ = ["empty", "entry_bits", "indices_of", "merge", "ordered_keys", "pack", "topk", "values_of"]


@triton.jit
def topk(x: tl.tensor, K: tl.constexpr, largest: tl.constexpr = True) -> tuple[tl.tensor, tl.tensor]:
    """The first K of a stable sort along the last axis: x's own bits, and int32 indices."""
    AXIS: tl.constexpr = len(x.shape) - 1
    WIDTH: tl.constexpr = x.dtype.primitive_bitwidth
    BITS: tl.constexpr = 32 if WIDTH <= 16 and x.shape[AXIS] < 2**16 else 128 if WIDTH == 64 else 64
    entries = pack(ordered_keys(x, largest), tl.arange(0, x.shape[AXIS]), True, BITS)
    indices = indices_of(tile_topk(entries, K)).to(tl.int32)
    bits = tl.gather(x.to(signed_type(WIDTH), bitcast=True), indices, AXIS)
    return bits.to(x.dtype, bitcast=True), indices


@triton.jit
def values_of(entries: tl.tuple, dtype: tl.constexpr, largest: tl.tensor) -> tl.tensor:
    """The values that were packed, but without a zero's sign or a NaN's payload. An empty entry's is arbitrary."""
    WIDTH: tl.constexpr = dtype.primitive_bitwidth
    keys = keys_of(entries) ^ tl.where(largest != 0, 0, -1)
    if dtype.is_floating():
        keys = tl.where(keys < 0, -keys | -(1 << WIDTH - 1), keys)
    elif dtype.is_int_unsigned():
        keys = keys ^ -128
    return keys.to(signed_type(WIDTH)).to(dtype, bitcast=True)
