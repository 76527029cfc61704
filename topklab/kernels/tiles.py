"""Triton building blocks for top-k over the last axis of a tile. Importing this module imports Triton.

An *entry* is an ordered key above an inverted index: unique in its row, and greater for the element that a stable sort
puts first. A tile of entries is a tuple of signed words, most significant first: one int32, one int64, or two int64
for the 128 bits that 64-bit dtypes need (`tile_entries.entry_bits` says which). The *empty* entry is below every real
one, so padding never wins, whatever the data.

    best = empty([ROWS, K], BITS)
    for start in range(0, n, COLUMNS):
        ...
        best = merge(best, pack(ordered_keys(x, largest), columns, columns < n, BITS))
    winners = indices_of(best)

A key drops a zero's sign and a NaN's payload, so read the winners' values from the input.
"""

# A tuple's length varies with the compile-time branch.
# mypy: disable-error-code="assignment"

import triton
import triton.language as tl


@triton.constexpr_function
def _log2(n: int) -> int:
    return n.bit_length() - 1


@triton.constexpr_function
def signed_type(bits: int) -> tl.dtype:
    return tl.core.get_int_dtype(bits, signed=True)


@triton.constexpr_function
def _with_width(shape: tl.tuple, width: int) -> list[int]:
    return [*map(int, shape[:-1]), width]


@triton.constexpr_function
def _infinity_bits(dtype: tl.dtype) -> int:
    return (1 << (dtype.primitive_bitwidth - 1)) - (1 << dtype.fp_mantissa_width)


@triton.jit
def ordered_keys(x: tl.tensor, largest: tl.tensor) -> tl.tensor:
    """Integers that compare as x ranks: int32, or int64 for 64-bit dtypes. `largest` may be a run-time scalar."""
    WIDTH: tl.constexpr = x.dtype.primitive_bitwidth
    keys = x.to(signed_type(WIDTH), bitcast=True).to(tl.int64 if WIDTH == 64 else tl.int32)
    if x.dtype.is_floating():
        INFINITY: tl.constexpr = _infinity_bits(x.dtype)
        magnitude = keys & ((1 << (WIDTH - 1)) - 1)
        keys = tl.where(magnitude > INFINITY, INFINITY + 1, tl.where(keys < 0, -magnitude, magnitude))
    elif x.dtype.is_int_unsigned():
        keys = keys ^ -128  # uint8 was read as int8. This makes it x - 128, which orders as x does.
    return keys ^ tl.where(largest != 0, 0, -1)


@triton.jit
def pack(keys: tl.tensor, indices: tl.tensor, valid: tl.tensor, BITS: tl.constexpr) -> tl.tuple:
    """Entries in the shape of `keys`; empty where not `valid`. `indices` and `valid` broadcast."""
    if BITS == 128:
        keys, inverted = tl.broadcast(keys.to(tl.int64), (2**63 - 1) - indices.to(tl.int64))
        entries = tl.where(valid, keys, -(2**63)), tl.where(valid, inverted, 0)
    else:
        inverted = (2 ** (BITS // 2) - 1) - indices.to(signed_type(BITS))
        entries = (tl.where(valid, (keys.to(signed_type(BITS)) << (BITS // 2)) | inverted, -(2 ** (BITS - 1))),)
    return entries


@triton.jit
def empty(shape: tl.constexpr, BITS: tl.constexpr) -> tl.tuple:
    """A tile of empty entries, which rank below every element. A running top K starts as one."""
    if BITS == 128:
        entries = tl.full(shape, -(2**63), tl.int64), tl.full(shape, 0, tl.int64)
    else:
        entries = (tl.full(shape, -(2 ** (BITS - 1)), signed_type(BITS)),)
    return entries


@triton.jit
def indices_of(entries: tl.tuple) -> tl.tensor:
    """The packed indices, -1 for an empty entry: int32 from 32-bit entries, else int64."""
    INDEX_MASK: tl.constexpr = 2**63 - 1 if len(entries) == 2 else 2 ** (entries[0].dtype.primitive_bitwidth // 2) - 1
    inverted = entries[len(entries) - 1] & INDEX_MASK
    return tl.where(inverted == 0, -1, INDEX_MASK - inverted)


@triton.jit
def keys_of(entries: tl.tuple) -> tl.tensor:
    """The packed keys, in the entries' word type."""
    return entries[0] if len(entries) == 2 else entries[0] >> (entries[0].dtype.primitive_bitwidth // 2)


@triton.jit
def store_entries(words: tl.tensor, word_stride: tl.tensor, entries: tl.tuple, mask: tl.tensor) -> None:
    """Write entries to pointers of their word type; a second word goes `word_stride` elements further."""
    for word in tl.static_range(len(entries)):
        tl.store(words + word * word_stride, entries[word], mask)


@triton.jit
def load_entries(words: tl.tensor, word_stride: tl.tensor, mask: tl.tensor, BITS: tl.constexpr) -> tl.tuple:
    """Read entries back, empty outside the mask. The loads bypass L1, since another program may have written them."""
    blank = empty(words.shape, BITS)
    entries = (tl.load(words, mask, blank[0], cache_modifier=".cg"),)
    if BITS == 128:
        entries = entries[0], tl.load(words + word_stride, mask, blank[1], cache_modifier=".cg")
    return entries


@triton.jit
def tile_topk(entries: tl.tuple, K: tl.constexpr, DESCENDING: tl.constexpr = True) -> tl.tuple:
    """The K greatest along the last axis, in order. K is a power of two, from 1 to the tile's width.

    Bitonic top-k: sort runs of K in alternating directions, then halve the tile until one run is left. The greater
    of a rising and a falling run, slot by slot, is their top K, and one merge sorts it:

        a falling run   9 6 3 1
        a rising run    2 4 7 8
        the greater     9 6 7 8   ->   9 8 7 6
    """
    shape: tl.constexpr = entries[0].shape
    WIDTH: tl.constexpr = shape[len(shape) - 1]
    tl.static_assert(K <= WIDTH)
    for level in tl.static_range(1, _log2(K) + 1):
        entries = _sort_bitonic_runs(entries, 2**level, 2**level < WIDTH, DESCENDING)
    for level in tl.static_range(_log2(K) + 1, _log2(WIDTH) + 1):
        entries = _sort_bitonic_runs(_greater_halves(entries, K), K, 2**level < WIDTH, DESCENDING)
    return _reshape(entries, _with_width(shape, K))


@triton.jit
def merge(best: tl.tuple, entries: tl.tuple) -> tl.tuple:
    """Fold a tile into a running top K, which is and stays in descending order. The tile is at least K wide."""
    shape: tl.constexpr = best[0].shape
    K: tl.constexpr = shape[len(shape) - 1]
    bitonic = _choose(best, tile_topk(entries, K, False), True)
    return _reshape(_sort_bitonic_runs(bitonic, K, False, True), _with_width(shape, K))


@triton.jit
def _sort_bitonic_runs(
    entries: tl.tuple, RUN: tl.constexpr, ALTERNATE: tl.constexpr, DESCENDING: tl.constexpr
) -> tl.tuple:
    """Sort each bitonic run of RUN neighbours, all one way or every other one backwards. The shape is not kept."""
    for step in tl.static_range(1, _log2(RUN) + 1):
        entries = _exchange(entries, RUN, RUN >> step, ALTERNATE, DESCENDING)
    return entries


@triton.jit
def _exchange(
    entries: tl.tuple, RUN: tl.constexpr, DISTANCE: tl.constexpr, ALTERNATE: tl.constexpr, DESCENDING: tl.constexpr
) -> tl.tuple:
    """One layer of the network: order every pair that lies DISTANCE apart."""
    DIRECTIONS: tl.constexpr = 2 if ALTERNATE else 1
    pairs = _reshape(entries, [entries[0].numel // (DIRECTIONS * RUN), DIRECTIONS, RUN // (2 * DISTANCE), 2, DISTANCE])
    first = tl.arange(0, 2)[None, None, None, :, None] == 0
    backwards = tl.arange(0, DIRECTIONS)[None, :, None, None, None] == 1
    return _choose(pairs, _partners(pairs, 3), (first != backwards) == DESCENDING)


@triton.jit
def _greater_halves(entries: tl.tuple, RUN: tl.constexpr) -> tl.tuple:
    """Of each two neighbouring runs, the greater entry in every slot."""
    pairs = _reshape(entries, [entries[0].numel // (2 * RUN), 2, RUN])
    if len(pairs) == 1:
        greater = (tl.max(pairs[0], 1),)
    else:
        key = tl.max(pairs[0], 1)
        greater = key, tl.max(tl.where(pairs[0] == key[:, None, :], pairs[1], 0), 1)
    return greater


@triton.jit
def _partners(pairs: tl.tuple, AXIS: tl.constexpr) -> tl.tuple:
    """Swap the two entries along an axis of size 2.

    Each one's partner is the pair's sum less itself, which is right even if the sum wraps. The compiler cancels the
    arithmetic, and leaves only another register's name or one shuffle.
    """
    partners = (tl.sum(pairs[0], AXIS, keep_dims=True) - pairs[0],)
    if len(pairs) == 2:
        partners = partners[0], tl.sum(pairs[1], AXIS, keep_dims=True) - pairs[1]
    return partners


@triton.jit
def _choose(a: tl.tuple, b: tl.tuple, greater: tl.tensor) -> tl.tuple:
    """The greater of two entries where `greater` holds, else the lesser."""
    # The second form would give the same code for int32, but LLVM takes ten times as long over it in a deep network.
    if a[0].dtype == tl.int32:
        chosen = (tl.where(greater, tl.maximum(a[0], b[0]), tl.minimum(a[0], b[0])),)
    elif len(a) == 1:
        chosen = (tl.where((a[0] > b[0]) == greater, a[0], b[0]),)
    else:
        take_a = ((a[0] > b[0]) | ((a[0] == b[0]) & (a[1] > b[1]))) == greater
        chosen = tl.where(take_a, a[0], b[0]), tl.where(take_a, a[1], b[1])
    return chosen


@triton.jit
def _reshape(entries: tl.tuple, shape: tl.constexpr) -> tl.tuple:
    reshaped = (tl.reshape(entries[0], shape),)
    if len(entries) == 2:
        reshaped = reshaped[0], tl.reshape(entries[1], shape)
    return reshaped
