"""The kernel around tl.topk, which returns keys alone: each key carries its column in its low 16 bits."""

import triton
import triton.language as tl


@triton.jit
def whole_rows(
    x: tl.tensor,
    values: tl.tensor,
    indices: tl.tensor,
    N: tl.constexpr,
    WIDTH: tl.constexpr,
    K: tl.constexpr,
    SLOTS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.arange(0, WIDTH)[None, :]
    loaded = tl.load(x + row * N + column) if N == WIDTH else tl.load(x + row * N + column, mask=column < N)
    bits = loaded.to(tl.float32).to(tl.int32, bitcast=True)
    key = bits ^ ((bits >> 31) & 0x7FFFFFFF)
    if N != WIDTH:
        key = tl.where(column < N, key, -0x7FFFFFFF)
    # A widened bf16 leaves its low half free.
    packed = (key & -65536) | column if loaded.dtype == tl.bfloat16 else (key.to(tl.int64) << 16) | column
    winner = tl.minimum((tl.topk(packed, SLOTS, dim=1) & 0xFFFF).to(tl.int32), N - 1)
    slot = tl.arange(0, SLOTS)[None, :]
    tl.store(values + row * K + slot, tl.load(x + row * N + winner), mask=slot < K)
    tl.store(indices + row * K + slot, winner, mask=slot < K)
