"""The streaming top-k as published, weak points included. Only `topklab.lab.published.streaming` runs it."""

import triton
import triton.language as tl

from topklab.kernels import tiles


@triton.jit(do_not_specialize=["n_rows", "n"])
def padded_topk(
    x: tl.tensor,
    winners: tl.tensor,
    n_rows: tl.int64,
    n: tl.int32,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    K: tl.constexpr,
) -> None:
    """Writes each row's K best entries: the float's bits in sign-magnitude order, above a 16-bit inverted index."""
    WIDTH: tl.constexpr = x.dtype.element_ty.primitive_bitwidth
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    best = tiles.empty([ROWS, K], 2 * WIDTH)
    for block in range(tl.cdiv(n, COLUMNS) - 1, -1, -1):
        columns = block * COLUMNS + tl.arange(0, COLUMNS)[None, :]
        # The weak point: from here on, padding is an element like any other.
        values = tl.load(x + rows * n + columns, (rows < n_rows) & (columns < n))
        values = tl.where(columns < n, values, tl.full([], float("-inf"), tl.float32).to(values.dtype))
        bits = values.to(tiles.signed_type(WIDTH), bitcast=True).to(tiles.signed_type(2 * WIDTH))
        keys = tl.where(bits < 0, bits ^ (2 ** (WIDTH - 1) - 1), bits)
        best = tiles.merge(best, (keys << 16 | 0xFFFF - columns,))
    tl.store(winners + rows * K + tl.arange(0, K)[None, :], best[0], rows < n_rows)
