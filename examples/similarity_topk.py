"""The k most similar keys of each query, in one Triton kernel. The similarity matrix never reaches memory."""

import torch
import triton
import triton.language as tl

from topklab import tiles

QUERIES, KEYS = 16, 64  # of one tile


@triton.jit
def _kernel(
    queries: tl.tensor,
    keys: tl.tensor,
    scores: tl.tensor,
    indices: tl.tensor,
    m: int,
    n: int,
    d: int,
    k: int,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    K: tl.constexpr,
    BITS: tl.constexpr,
) -> None:
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    depth = tl.arange(0, DEPTH)
    query = tl.load(queries + rows * d + depth[None, :], (rows < m) & (depth[None, :] < d), 0)
    best = tiles.empty([ROWS, K], BITS)
    for start in range(0, n, COLUMNS):
        columns = start + tl.arange(0, COLUMNS).to(tl.int64)[None, :]
        key = tl.load(keys + columns * d + depth[:, None], (columns < n) & (depth[:, None] < d), 0)
        similarity = tl.dot(query, key)
        best = tiles.merge(best, tiles.pack(tiles.ordered_keys(similarity, True), columns, columns < n, BITS))
    slots = tl.arange(0, K)[None, :]
    wanted = (rows < m) & (slots < k)
    tl.store(scores + rows * k + slots, tiles.values_of(best, tl.float32, True), wanted)
    tl.store(indices + rows * k + slots, tiles.indices_of(best), wanted)


def similarity_topk(queries: torch.Tensor, keys: torch.Tensor, k: int) -> tuple[torch.Tensor, torch.Tensor]:
    """`topklab.topk(queries @ keys.T, k)` with float32 sums, for float16 queries (m, d) and keys (n, d)."""
    (m, d), n = queries.shape, len(keys)
    if not (queries.dtype == keys.dtype == torch.float16 and keys.shape == (n, d) and d <= 256):
        raise ValueError("queries and keys must be float16, and equally wide: up to 256")
    if not 1 <= k <= min(n, KEYS):
        raise ValueError(f"this example takes k from 1 to {min(n, KEYS)}")
    scores, indices = (queries.new_empty(m, k, dtype=dtype) for dtype in (torch.float32, torch.int64))
    sizes = QUERIES, KEYS, max(triton.next_power_of_2(d), 16), triton.next_power_of_2(k)
    arguments = queries.contiguous(), keys.contiguous(), scores, indices, m, n, d, k
    _kernel[(triton.cdiv(m, QUERIES),)](*arguments, *sizes, tiles.entry_bits(torch.float32, n))
    return scores, indices


if __name__ == "__main__":
    print(similarity_topk(*(torch.randn(rows, 64, dtype=torch.float16, device="cuda") for rows in (4, 10_000)), 5))
