"""Launching Triton's routing kernels, on the current device and stream. Triton loads on first use."""

import functools
from types import ModuleType

import torch

from topklab.core.errors import require
from topklab.core.integers import ceil_div, next_power_of_two
from topklab.kernels.tile_entries import entry_bits
from topklab.ops.route.layer import Batch, Router, Routing
from topklab.ops.route.tiles.plan import RoutePlan

_COUNTED_ROWS = 256
_BACKWARD_TILE, _BACKWARD_COLUMNS = 4096, 512


@functools.cache
def _kernels(name: str) -> ModuleType:
    return require(f"topklab.ops.route.tiles.{name}", "triton")


def forward(router: Router, plan: RoutePlan, batch: Batch, out: Routing) -> None:
    """Fill the live rows of `out`. Its bitmatrix may have any strides; the rest is dense."""
    kernels, (n_rows, device_n_rows) = _kernels("forward"), batch.row_counts()
    kernels.route[(max(ceil_div(n_rows, plan.rows), 1),)](  # with no rows, there are still counts to clear
        batch.logits,
        *batch.logits.stride(),
        n_rows,
        device_n_rows,
        batch.bias,
        batch.given,
        batch.scale,
        out.weights,
        out.indices,
        out.bitmatrix,
        *out.bitmatrix.stride(),
        out.counts,
        EXPERTS=router.experts,
        K=router.k,
        SCORES=router.scores,
        RENORMALIZE=router.renormalize,
        GROUPS=router.groups,
        TOP_GROUPS=router.top_groups,
        BITS=entry_bits(router.dtype if batch.bias is None else torch.float32, router.experts),
        ROWS=plan.rows,
        CHUNKS=plan.chunks,
        LANES=plan.lanes,
        VECTOR=plan.vector,
        num_warps=plan.warps,
    )
    if out.counts is not None and n_rows:
        kernels.count_tokens[(ceil_div(n_rows, _COUNTED_ROWS) * router.words,)](
            out.bitmatrix, *out.bitmatrix.stride(), n_rows, device_n_rows, out.counts, router.words, _COUNTED_ROWS
        )


def backward(router: Router, batch: Batch, indices: torch.Tensor, weights_grad: torch.Tensor) -> torch.Tensor:
    """The logits' gradient: 0 in rows that are not live."""
    logits, (n_rows, device_n_rows) = batch.logits, batch.row_counts()
    logits_grad = logits.new_empty(logits.shape)
    if n_rows < len(logits):
        logits_grad[n_rows:] = 0
    columns, slots = min(next_power_of_two(router.experts), _BACKWARD_COLUMNS), next_power_of_two(router.k)
    rows = _BACKWARD_TILE // max(columns, 32, slots if batch.given is None else slots * slots)
    _kernels("backward").route_backward[(ceil_div(n_rows, rows),)](
        logits,
        *logits.stride(),
        n_rows,
        device_n_rows,
        indices,
        batch.scale,
        weights_grad.contiguous(),
        logits_grad,
        EXPERTS=router.experts,
        K=router.k,
        SCORES=router.scores,
        RENORMALIZE=router.renormalize,
        MAY_REPEAT=batch.given is not None,
        ROWS=rows,
        COLUMNS=columns,
    )
    return logits_grad
