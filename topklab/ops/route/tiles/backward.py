"""The gradient of the routing weights with respect to the logits. The choice of experts has none."""

import triton
import triton.language as tl

from topklab.ops.route.tiles.scores import (
    EPSILON,
    live_rows,
    load_logits,
    scores_of,
    softmax_terms,
    winners_scores,
)


@triton.jit(do_not_specialize=["n_rows"], do_not_specialize_on_alignment=["device_n_rows"])
def route_backward(
    logits: tl.tensor,
    row_stride: tl.tensor,
    stride: tl.tensor,
    n_rows: tl.int64,
    device_n_rows: tl.tensor,
    indices: tl.tensor,
    scale: tl.float32,
    weights_grad: tl.tensor,
    logits_grad: tl.tensor,
    EXPERTS: tl.constexpr,
    K: tl.constexpr,
    SCORES: tl.constexpr,
    RENORMALIZE: tl.constexpr,
    MAY_REPEAT: tl.constexpr,  # the caller gave the indices
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    live = rows < live_rows(n_rows, device_n_rows)
    x = logits + tl.minimum(rows, n_rows - 1) * row_stride
    max_logit, exp_sum = softmax_terms(x, stride, SCORES, EXPERTS, COLUMNS)

    slots = tl.arange(0, triton.next_power_of_2(K))[None, :]
    winners = tl.load(indices + rows * K + slots, live & (slots < K), -1)
    valid = (winners >= 0) & (winners < EXPERTS)
    scores = winners_scores(load_logits(x, stride, winners, valid), valid, max_logit, exp_sum, SCORES)
    grad = tl.load(weights_grad + rows * K + slots, valid, 0).to(tl.float32) * scale
    if RENORMALIZE:
        divisor = tl.sum(scores, 1, keep_dims=True) + EPSILON
        grad = (grad - tl.sum(grad * (scores / divisor), 1, keep_dims=True)) / divisor

    # `grad` is now the gradient of the winners' scores. Through a softmax, the gradient of logit i is
    # score[i] * (grad[i] - weighted_grad). Under "softmax" the experts that lost get the second term too, so it is
    # applied below, where they are written.
    weighted_grad = tl.sum(grad * scores, 1, keep_dims=True)
    if SCORES == "topk_softmax":
        grad = scores * (grad - weighted_grad)
    elif SCORES == "softmax":
        grad *= scores
    elif SCORES == "sigmoid":
        grad *= scores * (1 - scores)
    if MAY_REPEAT:
        # Slots that name the same expert store to the same address, so each of them must hold their sum.
        grad = tl.sum(tl.where(winners[:, :, None] == winners[:, None, :], grad[:, None, :], 0), 2)

    # Write the whole row as if no expert had won, and then the winners over it.
    out = logits_grad + rows * EXPERTS
    for start in range(0, EXPERTS, COLUMNS):
        columns = start + tl.arange(0, COLUMNS)[None, :]
        others = tl.full([ROWS, COLUMNS], 0, tl.float32)
        if SCORES == "softmax":
            row_scores = scores_of(load_logits(x, stride, columns, columns < EXPERTS), max_logit, exp_sum, SCORES)
            others = tl.where(live, -row_scores * weighted_grad, 0)
        tl.store(out + columns, others, (rows < n_rows) & (columns < EXPERTS))
    tl.debug_barrier()  # Without it, another thread's store above could land after a winner's.
    tl.store(out + winners, grad - scores * weighted_grad if SCORES == "softmax" else grad, valid)
