"""From logits to scores and weights, in float32: what the forward and backward routing kernels share."""

import triton
import triton.language as tl
from triton.language.extra import libdevice

from topklab.ops.route.layer import RENORMALIZE_EPSILON

EPSILON = tl.constexpr(RENORMALIZE_EPSILON)
MINUS_INFINITY = tl.constexpr(float("-inf"))


@triton.jit
def live_rows(n_rows: tl.tensor, device_n_rows: tl.tensor) -> tl.tensor:
    if device_n_rows is not None:
        n_rows = tl.minimum(tl.maximum(tl.load(device_n_rows), 0), n_rows)
    return n_rows


@triton.jit
def load_logits(x: tl.tensor, stride: tl.tensor, columns: tl.tensor, valid: tl.tensor) -> tl.tensor:
    """The logits in float32, and -inf where not `valid`."""
    return tl.where(valid, tl.load(x + columns.to(tl.int64) * stride, valid).to(tl.float32), MINUS_INFINITY)


@triton.jit
def softmax_terms(
    x: tl.tensor, stride: tl.tensor, SCORES: tl.constexpr, EXPERTS: tl.constexpr, COLUMNS: tl.constexpr
) -> tl.tuple:
    """Each row's greatest logit and its sum of exp(logit - greatest), both [rows, 1]. Only "softmax" needs them."""
    max_logit = tl.full(x.shape, MINUS_INFINITY, tl.float32)
    exp_sum = tl.full(x.shape, 0, tl.float32)
    if SCORES == "softmax":
        offsets = tl.arange(0, COLUMNS)[None, :]
        for start in range(0, EXPERTS, COLUMNS):
            logits = load_logits(x, stride, start + offsets, start + offsets < EXPERTS)
            max_logit = tl.maximum(max_logit, tl.max(logits, 1, keep_dims=True))
        for start in range(0, EXPERTS, COLUMNS):
            logits = load_logits(x, stride, start + offsets, start + offsets < EXPERTS)
            exp_sum += tl.sum(tl.exp(logits - max_logit), 1, keep_dims=True)
    return max_logit, exp_sum


@triton.jit
def _sigmoid(x: tl.tensor) -> tl.tensor:
    """The same bits as torch.sigmoid, except that a denormal result is 0.

    tl.sigmoid is a few ulps off, so two experts that nearly tie could be ranked otherwise than in torch.

    One Newton step rounds the hardware's reciprocal correctly, without the branch of a full division. A product
    with -1 folds into the next instruction; Triton's unary minus is a subtraction, and does not.
    """
    # exp(88) is still finite in float32. With an infinite divisor, the Newton step would give NaN.
    divisor = 1 + libdevice.exp(tl.minimum(-1.0 * x, 88.0, tl.PropagateNan.ALL))
    estimate = libdevice.fast_dividef(1.0, divisor)
    return tl.fma(estimate, tl.fma(-1.0 * divisor, estimate, 1.0), estimate)


@triton.jit
def scores_of(logits: tl.tensor, max_logit: tl.tensor, exp_sum: tl.tensor, SCORES: tl.constexpr) -> tl.tensor:
    """The scores that a bias is added to."""
    if SCORES == "sigmoid":
        logits = _sigmoid(logits)
    elif SCORES == "softmax":
        logits = libdevice.exp(logits - max_logit) * tl.div_rn(1.0, exp_sum)
    return logits


@triton.jit
def winners_scores(
    logits: tl.tensor, valid: tl.tensor, max_logit: tl.tensor, exp_sum: tl.tensor, SCORES: tl.constexpr
) -> tl.tensor:
    """The [rows, slots] weights before renormalisation and scale. A slot that is not `valid` needs -inf, and gets 0."""
    if SCORES == "topk_softmax":
        powers = tl.exp(logits - tl.max(logits, 1, keep_dims=True))
        scores = powers / tl.sum(powers, 1, keep_dims=True)
    else:
        scores = scores_of(logits, max_logit, exp_sum, SCORES)
    return tl.where(valid, scores, 0)
