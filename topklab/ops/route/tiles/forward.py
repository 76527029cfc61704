"""The forward pass of the layers that the team kernel refuses, and the launch after it that counts tokens per expert.

A program takes ROWS rows. With groups, it walks them once to rank the groups. It then walks the chosen groups, and
folds each step into a running top k, as the streaming variant does. Last, it reads the winners' logits again to weigh
them.

One step of a walk is a tile of shape [rows, groups, chunks, lanes * vector]. Triton spreads a load's threads over the
contiguous axis first, and then over the others from the first on. So `lanes` threads share a row, and the row's groups
and chunks stay within those threads' registers. If Triton chose another layout, only the speed would change.
"""

import triton
import triton.language as tl

from topklab.kernels import tiles
from topklab.ops.route.tiles.scores import (
    EPSILON,
    MINUS_INFINITY,
    live_rows,
    load_logits,
    scores_of,
    softmax_terms,
    winners_scores,
)


@triton.jit(do_not_specialize=["n_rows"], do_not_specialize_on_alignment=["device_n_rows", "given"])
def route(
    logits: tl.tensor,
    row_stride: tl.tensor,
    stride: tl.tensor,
    n_rows: tl.int64,
    device_n_rows: tl.tensor,
    bias: tl.tensor,
    given: tl.tensor,
    scale: tl.float32,
    weights: tl.tensor,
    indices: tl.tensor,
    bitmatrix: tl.tensor,
    bit_row_stride: tl.tensor,
    bit_word_stride: tl.tensor,
    counts: tl.tensor,
    EXPERTS: tl.constexpr,
    K: tl.constexpr,
    SCORES: tl.constexpr,
    RENORMALIZE: tl.constexpr,
    GROUPS: tl.constexpr,
    TOP_GROUPS: tl.constexpr,
    BITS: tl.constexpr,
    ROWS: tl.constexpr,
    CHUNKS: tl.constexpr,
    LANES: tl.constexpr,
    VECTOR: tl.constexpr,
) -> None:
    if counts is not None:
        _zero_counts(counts, EXPERTS)
    n_rows = live_rows(n_rows, device_n_rows)
    first_row = tl.program_id(0).to(tl.int64) * ROWS
    if first_row >= n_rows:
        return
    rows = first_row + tl.arange(0, ROWS)[:, None]
    live = rows < n_rows
    # Rows past the end read the last row again, so that the loads need no row mask.
    x = logits + tl.minimum(rows, n_rows - 1) * row_stride
    max_logit, exp_sum = softmax_terms(x, stride, SCORES, EXPERTS, CHUNKS * LANES * VECTOR)

    SLOTS: tl.constexpr = triton.next_power_of_2(K)
    slots = tl.arange(0, SLOTS)[None, :]
    if given is None:
        source = (x, stride, bias, max_logit, exp_sum)  # all that _choice_scores needs
        offsets = tl.arange(0, CHUNKS)[None, None, :, None] * (LANES * VECTOR) + tl.arange(0, LANES * VECTOR)
        GROUP_SIZE: tl.constexpr = EXPERTS // GROUPS
        if GROUPS > 1:
            groups = _best_groups(source, offsets, SCORES, GROUP_SIZE, GROUPS, TOP_GROUPS)
        else:
            groups = tl.full([ROWS, 1], 0, tl.int32)
        winners = _best_experts(source, groups, offsets, SCORES, GROUP_SIZE, TOP_GROUPS, K, VECTOR, BITS)
        # Sort the winners by number. The slots past K get a number above every expert's, so that they stay last.
        winners = tl.where(slots < K, winners, EXPERTS)
        winners = tiles.tile_topk((winners,), SLOTS, DESCENDING=False)[0]
        valid = slots < K
    else:
        winners = tl.load(given + rows * K + slots, live & (slots < K), 0).to(tl.int64)
        valid = (slots < K) & (winners >= 0) & (winners < EXPERTS)

    scores = winners_scores(load_logits(x, stride, winners, valid), valid, max_logit, exp_sum, SCORES)
    if RENORMALIZE:
        scores /= tl.sum(scores, 1, keep_dims=True) + EPSILON
    tl.store(weights + rows * K + slots, tl.where(valid, scores * scale, 0), live & (slots < K))
    tl.store(indices + rows * K + slots, winners, live & (slots < K))
    _store_bits(bitmatrix + rows * bit_row_stride, bit_word_stride, winners.to(tl.int32), valid, live, EXPERTS)


@triton.jit
def _choice_scores(source: tl.tuple, columns: tl.tensor, valid: tl.tensor, SCORES: tl.constexpr) -> tl.tensor:
    """What experts are ranked by. Every score rises with its logit, so without a bias the logits themselves serve."""
    x, stride, bias, max_logit, exp_sum = source
    choice_scores = tl.load(x[:, :, None, None] + columns.to(tl.int64) * stride, valid)
    if bias is not None:
        choice_scores = scores_of(
            choice_scores.to(tl.float32), max_logit[:, :, None, None], exp_sum[:, :, None, None], SCORES
        )
        # The bias is loaded in the tile's whole shape. Otherwise Triton would move the tile between threads to match.
        choice_scores += tl.load(tl.broadcast_to(bias + columns, choice_scores.shape), valid).to(tl.float32)
    return choice_scores


@triton.jit
def _best_groups(
    source: tl.tuple,
    offsets: tl.tensor,
    SCORES: tl.constexpr,
    GROUP_SIZE: tl.constexpr,
    GROUPS: tl.constexpr,
    TOP_GROUPS: tl.constexpr,
) -> tl.tensor:
    """Each row's groups, best first, as [rows, groups]: by their two best experts with a bias, else by one."""
    ROWS: tl.constexpr = source[0].shape[0]
    PADDED_GROUPS: tl.constexpr = triton.next_power_of_2(GROUPS)
    groups = tl.arange(0, PADDED_GROUPS)[None, :]
    first = tl.full([ROWS, PADDED_GROUPS], MINUS_INFINITY, tl.float32)
    second = first
    for start in range(0, GROUP_SIZE, offsets.numel):
        valid = (groups[:, :, None, None] < GROUPS) & (start + offsets < GROUP_SIZE)
        choice_scores = _choice_scores(source, groups[:, :, None, None] * GROUP_SIZE + start + offsets, valid, SCORES)
        choice_scores = tl.where(valid, choice_scores.to(tl.float32), MINUS_INFINITY)
        pairs = tl.reduce((choice_scores, tl.full(choice_scores.shape, MINUS_INFINITY, tl.float32)), 2, _two_best)
        pairs = tl.reduce(pairs, 2, _two_best)
        first, second = _two_best(first, second, pairs[0], pairs[1])
    HAS_BIAS: tl.constexpr = source[2] is not None
    if HAS_BIAS and GROUP_SIZE > 1:
        first += second
    entries = tiles.pack(tiles.ordered_keys(first, True), groups, groups < GROUPS, 64)
    return tiles.indices_of(tiles.tile_topk(entries, triton.next_power_of_2(TOP_GROUPS))).to(tl.int32)


@triton.jit
def _two_best(first: tl.tensor, second: tl.tensor, other_first: tl.tensor, other_second: tl.tensor) -> tl.tuple:
    """The two best of two sorted pairs. A NaN stays first, and then the sum is NaN whatever comes second."""
    runner_up = tl.maximum(tl.minimum(first, other_first), tl.maximum(second, other_second))
    return tl.maximum(first, other_first, tl.PropagateNan.ALL), runner_up


@triton.jit
def _best_experts(
    source: tl.tuple,
    groups: tl.tensor,
    offsets: tl.tensor,
    SCORES: tl.constexpr,
    GROUP_SIZE: tl.constexpr,
    TOP_GROUPS: tl.constexpr,
    K: tl.constexpr,
    VECTOR: tl.constexpr,
    BITS: tl.constexpr,
) -> tl.tensor:
    """The best experts in each row's first TOP_GROUPS `groups`, as [rows, slots] with the K winners first.

    The walk goes backwards. Its first step, at offset LAST_STEP of each group, is the only one that may be partial.
    """
    SLOTS: tl.constexpr = triton.next_power_of_2(K)
    LAST_STEP: tl.constexpr = (GROUP_SIZE - 1) // offsets.numel * offsets.numel
    keys, columns, valid = _load_step(source, groups, LAST_STEP + offsets, SCORES, GROUP_SIZE, TOP_GROUPS)
    if LAST_STEP == 0 and BITS == 64:
        entries = tiles.pack(_sides_of_threshold(keys, valid, K, VECTOR), columns, valid, 32)
    else:
        entries = tiles.pack(keys, columns, valid, BITS)
    best = tiles.tile_topk(_by_thread(entries[0], VECTOR), SLOTS)
    if LAST_STEP > 0:
        for start in range(LAST_STEP - offsets.numel, -1, -offsets.numel):
            keys, columns, valid = _load_step(source, groups, start + offsets, SCORES, GROUP_SIZE, TOP_GROUPS)
            best = tiles.merge(best, _by_thread(tiles.pack(keys, columns, valid, BITS)[0], VECTOR))
    return tiles.indices_of(best).to(tl.int32)


@triton.jit
def _load_step(
    source: tl.tuple,
    groups: tl.tensor,
    offsets: tl.tensor,
    SCORES: tl.constexpr,
    GROUP_SIZE: tl.constexpr,
    TOP_GROUPS: tl.constexpr,
) -> tl.tuple:
    """The keys at `offsets` in the chosen groups, their columns, and which of them exist."""
    columns = groups[:, :, None, None] * GROUP_SIZE + offsets
    valid = (tl.arange(0, groups.shape[1])[None, :, None, None] < TOP_GROUPS) & (offsets < GROUP_SIZE)
    return tiles.ordered_keys(_choice_scores(source, columns, valid, SCORES), True), columns, valid


@triton.jit
def _sides_of_threshold(keys: tl.tensor, valid: tl.tensor, K: tl.constexpr, VECTOR: tl.constexpr) -> tl.tensor:
    """Replace each key by 1, 0 or -1, for above, at or below the row's K-th best key.

    The new keys have the same K winners, and are small enough to share 32 bits with an index. Finding the threshold
    takes a network of its own, but two networks on 32 bits beat one on 64, where a compare-exchange takes eight
    instructions in place of two.
    """
    top = tiles.tile_topk(_by_thread(tl.where(valid, keys, -(2**31)), VECTOR), triton.next_power_of_2(K))[0]
    threshold = tl.sum(tl.where(tl.arange(0, top.shape[1])[None, :] == K - 1, top, 0), 1)[:, None, None, None]
    return tl.where(keys > threshold, 1, tl.where(keys == threshold, 0, -1))


@triton.jit
def _by_thread(tile: tl.tensor, VECTOR: tl.constexpr) -> tl.tuple:
    """Flatten a step to [rows, width] entries, with those of one thread side by side.

    The network's early layers, which are its busiest, compare neighbours. This way they need no shuffles.
    """
    ROWS: tl.constexpr = tile.shape[0]
    tile = tl.reshape(tile, [ROWS, tile.shape[1] * tile.shape[2], tile.shape[3] // VECTOR, VECTOR])
    return (tl.reshape(tl.permute(tile, [0, 2, 1, 3]), [ROWS, tile.numel // ROWS]),)


@triton.jit
def _store_bits(
    rows: tl.tensor, stride: tl.tensor, winners: tl.tensor, valid: tl.tensor, live: tl.tensor, EXPERTS: tl.constexpr
) -> None:
    """Write each row's words of the bitmatrix, up to eight at a time."""
    WORDS: tl.constexpr = triton.cdiv(EXPERTS, 32)
    WORDS_PER_STEP: tl.constexpr = min(triton.next_power_of_2(WORDS), 8)
    # The slots become the first axis, so that one thread holds all of a row's and makes a word without a shuffle.
    winners = tl.trans(tl.where(valid, winners, -1))[:, :, None]
    for start in range(0, WORDS, WORDS_PER_STEP):
        words = start + tl.arange(0, WORDS_PER_STEP)[None, :]
        tile = tl.reduce_or(tl.where(winners >> 5 == words[None, :, :], 1 << (winners & 31), 0), 0)
        tl.store(rows + words.to(tl.int64) * stride, tile, live & (words < WORDS))


@triton.jit
def _zero_counts(counts: tl.tensor, EXPERTS: tl.constexpr) -> None:
    """`count_tokens` adds to the counts. Clearing them here saves a launch that would do nothing else."""
    if tl.program_id(0) == 0:
        for start in range(0, EXPERTS, 256):
            experts = start + tl.arange(0, 256)
            tl.store(counts + experts, 0, experts < EXPERTS)


@triton.jit(do_not_specialize=["n_rows", "row_stride", "word_stride"], do_not_specialize_on_alignment=["device_n_rows"])
def count_tokens(
    bitmatrix: tl.tensor,
    row_stride: tl.int64,
    word_stride: tl.int64,
    n_rows: tl.int64,
    device_n_rows: tl.tensor,
    counts: tl.tensor,
    WORDS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """A program adds up the 32 bit columns of one word over a block of rows."""
    word = tl.program_id(0) % WORDS
    block = tl.program_id(0) // WORDS
    rows = block.to(tl.int64) * ROWS + tl.arange(0, ROWS)
    words = tl.load(bitmatrix + rows * row_stride + word * word_stride, rows < live_rows(n_rows, device_n_rows), 0)
    bits = tl.arange(0, 32)
    tokens = tl.sum((words[None, :] >> bits[:, None]) & 1, 1)
    tl.atomic_add(counts + word * 32 + bits, tokens, tokens > 0, sem="relaxed")  # bits past the last expert are 0
