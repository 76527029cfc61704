"""The tile that Triton's routing kernels use for a layer."""

from dataclasses import dataclass

import torch

from topklab.core.integers import clamp, next_power_of_two
from topklab.core.problem import VECTOR_BYTES
from topklab.kernels.variant import Refusal
from topklab.ops.route.layer import Router

# Beyond these, a program's tile no longer fits its registers.
MOST_FUSED_K, MOST_FUSED_GROUPS = 64, 64
# On an H100 at 16384 rows: the best of 16, 32 and 64 for 128 bf16 experts. For 256 grouped fp32 experts, 64 is 4%
# faster there and 44% slower at 64 rows.
_ELEMENTS_PER_THREAD = 32
_WIDEST_STEP = 1024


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
    if router.k > MOST_FUSED_K or router.groups > MOST_FUSED_GROUPS:
        return Refusal(f"the fused kernels take k up to {MOST_FUSED_K} and up to {MOST_FUSED_GROUPS} groups")
    groups, top_groups, slots = map(next_power_of_two, (router.groups, router.top_groups, router.k))
    width = max(min(next_power_of_two(router.group_size), _WIDEST_STEP // groups), slots // top_groups)
    vector = min(VECTOR_BYTES // router.dtype.itemsize, width)
    # Few threads to a row: a comparison within a thread costs one instruction, and one across threads a shuffle more.
    per_thread = _ELEMENTS_PER_THREAD // (1 if slots <= 16 else 4)  # a deep network, unrolled, compiles for too long
    threads_per_row = clamp(groups * width // per_thread, 2, 128)
    lanes = min(threads_per_row, width // vector, 32)
    warps = 4
    return RoutePlan(32 * warps // threads_per_row, width // (lanes * vector), lanes, vector, warps)
