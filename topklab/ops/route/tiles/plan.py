"""The tile that Triton's routing kernels use for a layer."""

from dataclasses import dataclass

import torch

from topklab.core.integers import clamp, next_power_of_two
from topklab.core.problem import VECTOR_BYTES
from topklab.kernels.variant import Refusal
from topklab.ops.route.layer import Router

# Beyond these, a program's tile no longer fits its registers.
MAX_FUSED_K = 64
MAX_FUSED_GROUPS = 64

_WARP = 32
_WARPS = 4
_THREADS = _WARPS * _WARP
_MIN_THREADS_PER_ROW = 2
_MAX_STEP = 1024  # experts of one row, over all its groups

# On an H100 at 16384 rows: the best of 16, 32 and 64 for 128 bf16 experts. For 256 grouped fp32 experts, 64 is 4%
# faster there and 44% slower at 64 rows.
_ITEMS_PER_THREAD = 32
# The network is unrolled over a thread's items. With more slots it is so deep that 32 would compile for too long.
_MAX_SHALLOW_SLOTS = 16
_ITEMS_PER_THREAD_IF_DEEP = 8


@dataclass(frozen=True)
class RoutePlan:
    """One step reads, from each group of each row, `chunks` runs of `lanes` vectors of `vector` elements."""

    rows: int
    chunks: int
    lanes: int
    vector: int
    warps: int


def plan_route(router: Router) -> RoutePlan | Refusal:
    if torch.float64 in (router.dtype, router.weight_dtype):
        return Refusal("the fused kernels compute in float32")
    if router.k > MAX_FUSED_K or router.groups > MAX_FUSED_GROUPS:
        return Refusal(f"the fused kernels take k up to {MAX_FUSED_K} and up to {MAX_FUSED_GROUPS} groups")
    groups = next_power_of_two(router.groups)
    top_groups = next_power_of_two(router.top_groups)
    slots = next_power_of_two(router.k)

    # A step takes `width` experts of each group. Those of the chosen groups must be enough to fill the slots.
    width = min(next_power_of_two(router.group_size), _MAX_STEP // groups)
    width = max(width, slots // top_groups)
    vector = min(VECTOR_BYTES // router.dtype.itemsize, width)

    # A row gets few threads, because a comparison between threads costs a shuffle more than one within a thread.
    items_per_thread = _ITEMS_PER_THREAD if slots <= _MAX_SHALLOW_SLOTS else _ITEMS_PER_THREAD_IF_DEEP
    threads_per_row = clamp(groups * width // items_per_thread, _MIN_THREADS_PER_ROW, _THREADS)
    lanes = min(threads_per_row, width // vector, _WARP)
    chunks = width // (lanes * vector)
    return RoutePlan(rows=_THREADS // threads_per_row, chunks=chunks, lanes=lanes, vector=vector, warps=_WARPS)
