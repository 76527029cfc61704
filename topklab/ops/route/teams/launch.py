"""Launching route.cu and count.cu, on the current device and stream."""

import functools
from pathlib import Path

import torch

from topklab.core.integers import ceil_div, clamp
from topklab.core.keys import dtype_name
from topklab.core.problem import address
from topklab.ops.route.layer import RENORMALIZE_EPSILON, Batch, Router, Routing
from topklab.ops.route.teams.plan import MOST_EXPERTS, MOST_ROWS, TeamPlan
from topklab.runtime.launcher import Launch
from topklab.runtime.nvrtc import CudaSource

_HERE = Path(__file__).parent
_BATCH = "PPPPPPPqqif??"  # batch.cuh
_COUNT_THREADS, _COUNT_EACH = 256, 8

COUNT_SOURCE = CudaSource.of(
    _HERE / "count.cu",
    "count_tokens",
    PLAN_THREADS=_COUNT_THREADS,
    PLAN_EACH=_COUNT_EACH,
    PLAN_MOST_EXPERTS=MOST_EXPERTS,
)


@functools.cache
def route_source(router: Router, plan: TeamPlan, bias_dtype: torch.dtype | None) -> CudaSource:
    return CudaSource.of(
        _HERE / "route.cu",
        "route",
        LOGIT_FORMAT=dtype_name(router.dtype),
        WEIGHT_FORMAT=dtype_name(router.dtype),
        BIAS_FORMAT=dtype_name(bias_dtype or torch.float32),
        EPSILON=repr(RENORMALIZE_EPSILON),
        LAYER_EXPERTS=router.experts,
        LAYER_K=router.k,
        LAYER_GROUPS=router.groups,
        LAYER_TOP_GROUPS=router.top_groups,
        LAYER_SCORES=router.scores,
        LAYER_BIASED=bias_dtype is not None,
        LAYER_RENORMALIZE=router.renormalize,
        PLAN_THREADS=plan.threads,
        PLAN_RESIDENT=plan.resident,
        PLAN_LOOPS=plan.most_blocks is not None,
        PLAN_TEAM=plan.team,
        PLAN_EACH=plan.each,
        PLAN_WIDTH=plan.width,
    )


# A launch is bound to a grid and to a GPU.
@functools.lru_cache(maxsize=8192)
def _route(router: Router, plan: TeamPlan, bias_dtype: torch.dtype | None, blocks: int, gpu: int) -> Launch:
    return Launch(route_source(router, plan, bias_dtype), _BATCH, blocks, plan.threads, early=True)


@functools.lru_cache(maxsize=1024)
def _count(blocks: int, gpu: int) -> Launch:
    return Launch(COUNT_SOURCE, f"{_BATCH} i i", blocks, _COUNT_THREADS, early=True)


def forward(router: Router, plan: TeamPlan, batch: Batch, out: Routing) -> None:
    """Choose the experts, and fill the live rows of `out`, which is dense."""
    logits, bias, (n_rows, device_n_rows) = batch.logits, batch.bias, batch.row_counts()
    gpu, (weights, indices, bitmatrix, counts) = logits.get_device(), out
    first, (row_stride, stride) = address(logits), logits.stride()
    packed = (
        first,
        0 if bias is None else address(bias),
        0 if device_n_rows is None else address(device_n_rows),
        weights.data_ptr(),
        indices.data_ptr(),
        bitmatrix.data_ptr(),
        0 if counts is None else counts.data_ptr(),
        row_stride,
        stride,
        n_rows,
        batch.scale,
        stride == 1 and (first // router.dtype.itemsize | row_stride) % plan.width == 0,
        device_n_rows is not None and device_n_rows.dtype == torch.int64,
    )
    blocks = clamp(
        ceil_div(n_rows, plan.rows), 1, plan.most_blocks or MOST_ROWS
    )  # with no rows, there are still counts to clear
    _route(router, plan, None if bias is None else bias.dtype, blocks, gpu)(*packed)
    if counts is not None and n_rows:
        _count(ceil_div(n_rows * router.k, _COUNT_THREADS * _COUNT_EACH), gpu)(*packed, router.experts, router.k)
