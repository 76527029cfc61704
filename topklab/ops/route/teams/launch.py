"""The launches of route.cu and count.cu."""

import functools
from pathlib import Path

import torch

from topklab.core.integers import ceil_div, clamp
from topklab.core.keys import dtype_name
from topklab.core.problem import address
from topklab.ops.route.layer import RENORMALIZE_EPSILON, Batch, Router
from topklab.ops.route.teams.plan import MAX_EXPERTS, MAX_ROWS, TeamPlan
from topklab.runtime.nvrtc import CudaSource
from topklab.runtime.parameters import Address, boolean, f32, i32, i64, pointer
from topklab.runtime.program import Kernel, Program

_HERE = Path(__file__).parent
# The places of a call's tensors: the operator's inputs, and then its outputs.
_LOGITS, _BIAS, _GIVEN, _DEVICE_N_ROWS, _WEIGHTS, _INDICES, _BITMATRIX, _COUNTS = map(Address, range(8))
_COUNT_THREADS = 256
_COUNT_ITEMS_PER_THREAD = 8

COUNT_SOURCE = CudaSource.of(
    _HERE / "count.cu",
    "count_tokens",
    PLAN_BLOCK_THREADS=_COUNT_THREADS,
    PLAN_ITEMS_PER_THREAD=_COUNT_ITEMS_PER_THREAD,
    PLAN_MAX_EXPERTS=MAX_EXPERTS,
)


@functools.cache
def route_source(router: Router, plan: TeamPlan, bias_dtype: torch.dtype | None) -> CudaSource:
    return CudaSource.of(
        _HERE / "route.cu",
        "route",
        LOGIT_FORMAT=dtype_name(router.dtype),
        WEIGHT_FORMAT=dtype_name(router.weight_dtype or router.dtype),
        BIAS_FORMAT=dtype_name(bias_dtype or torch.float32),
        EPSILON=repr(RENORMALIZE_EPSILON),
        LAYER_EXPERTS=router.experts,
        LAYER_K=router.k,
        LAYER_GROUPS=router.groups,
        LAYER_TOP_GROUPS=router.top_groups,
        LAYER_SCORES=router.scores,
        LAYER_BIASED=bias_dtype is not None,
        LAYER_RENORMALIZE=router.renormalize,
        PLAN_BLOCK_THREADS=plan.threads,
        PLAN_MIN_BLOCKS_PER_SM=plan.resident,
        PLAN_LOOPS=plan.most_blocks is not None,
        PLAN_TEAM=plan.team,
        PLAN_ITEMS_PER_THREAD=plan.each,
        PLAN_LOAD_WIDTH=plan.width,
    )


def forward(router: Router, plan: TeamPlan, batch: Batch, counts: bool) -> Program:
    """Chooses the experts and fills the live rows of the outputs, for every batch that is laid out like this one."""
    n_rows, device_n_rows = batch.row_counts()
    row_stride, stride = batch.logits.stride()
    first_element = address(batch.logits) // router.dtype.itemsize
    rows_are_aligned = first_element % plan.width == 0 and row_stride % plan.width == 0
    parameter = {
        "logits": pointer(_LOGITS),
        "bias": pointer(None if batch.bias is None else _BIAS),
        "device_n_rows": pointer(None if device_n_rows is None else _DEVICE_N_ROWS),
        "weights": pointer(_WEIGHTS),
        "indices": pointer(_INDICES),
        "bitmatrix": pointer(_BITMATRIX),
        "counts": pointer(_COUNTS if counts else None),
        "row_stride": i64(row_stride),
        "stride": i64(stride),
        "n_rows": i32(n_rows),
        "scale": f32(batch.scale),
        "in_vectors": boolean(stride == 1 and rows_are_aligned),
        "wide_n_rows": boolean(device_n_rows is not None and device_n_rows.dtype == torch.int64),
    }
    # Even with no rows one block runs, because there are still counts to clear.
    blocks = clamp(ceil_div(n_rows, plan.rows), 1, plan.most_blocks or MAX_ROWS)
    source = route_source(router, plan, None if batch.bias is None else batch.bias.dtype)
    stages = [Kernel(source, blocks, plan.threads, (parameter,), early=True)]
    if counts and n_rows:
        blocks = ceil_div(n_rows * router.k, _COUNT_THREADS * _COUNT_ITEMS_PER_THREAD)
        parameters = (parameter, i32(router.experts), i32(router.k))
        stages.append(Kernel(COUNT_SOURCE, blocks, _COUNT_THREADS, parameters, early=True))
    return Program(stages)
