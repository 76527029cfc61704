"""How a team of lanes shares a row."""

import math
from dataclasses import dataclass

import torch

from topklab.core.device import Device
from topklab.core.integers import ceil_div, clamp, next_power_of_two
from topklab.core.problem import VECTOR_BYTES
from topklab.kernels.variant import Refusal
from topklab.ops.route.layer import Router

_WARP = 32
_MIN_CAPABILITY = (8, 0)  # The instructions on pairs of bfloat16, and the maximum that keeps a NaN, start here.
_MAX_ITEMS_PER_THREAD = 32  # A lane marks its winners in the bits of one word.
_MAX_K = 32  # A lane keeps its k best in registers.
MAX_EXPERTS = _WARP * _MAX_ITEMS_PER_THREAD
MAX_ROWS = 2**30  # The kernels count rows in 32 bits.
_MIN_COALESCING_LANES = 4  # With this many lanes to a row, a load still reads whole 64-byte pieces of it.

# The more blocks an SM must hold, the fewer registers a thread gets: 64 with 8 blocks, and 128 with 4.
_BLOCKS_PER_SM = 8
_BLOCKS_PER_SM_WITH_MORE_REGISTERS = 4
_MAX_K_IN_64_REGISTERS = 16


@dataclass(frozen=True)
class TeamPlan:
    team: int  # lanes per row
    each: int  # experts per lane, which is the kernel's ITEMS_PER_THREAD
    width: int  # logits per load
    resident: int  # blocks that an SM must hold, which caps the registers
    most_blocks: int | None  # if given, blocks loop over the rows, and load the next while they choose
    threads: int = 128  # per block

    @property
    def rows(self) -> int:
        """The rows that a block takes at a time."""
        return self.threads // self.team


def plan_teams(router: Router, device: Device) -> TeamPlan | Refusal:
    if device.vendor != "cuda" or device.capability < _MIN_CAPABILITY:
        return Refusal("the team kernel needs an NVIDIA GPU of compute capability 8.0 or later")
    if torch.float64 in (router.dtype, router.weight_dtype):
        return Refusal("the team kernel computes in float32")
    if router.k > _MAX_K:
        return Refusal(f"the team kernel takes k up to {_MAX_K}")

    # A group gets as few lanes as can hold it, because a comparison between lanes costs a shuffle more than one within.
    group_lanes = next_power_of_two(ceil_div(router.group_size, _MAX_ITEMS_PER_THREAD))
    width = math.gcd(VECTOR_BYTES // router.dtype.itemsize, router.experts)
    if router.groups == 1:
        loads_per_row = router.experts // width
        group_lanes = max(group_lanes, clamp(next_power_of_two(loads_per_row), 1, _MIN_COALESCING_LANES))
        items_per_thread = ceil_div(loads_per_row, group_lanes) * width
    elif router.group_size % group_lanes:
        return Refusal(f"a group of {router.group_size} experts does not split evenly over {group_lanes} lanes")
    else:
        items_per_thread = router.group_size // group_lanes
    team = next_power_of_two(router.groups) * group_lanes
    if team > _WARP:
        return Refusal(f"a row would take {team} lanes, and a warp has {_WARP}")

    # Looping takes about 110 registers. On an H100 at 16384 rows it saves 3% on DeepSeek-V3's layer in fp32, and costs
    # as much or more on ungrouped and 16-bit layers.
    loops = router.dtype == torch.float32 and router.groups > 1
    needs_more_registers = loops or router.k > _MAX_K_IN_64_REGISTERS
    resident = _BLOCKS_PER_SM_WITH_MORE_REGISTERS if needs_more_registers else _BLOCKS_PER_SM
    return TeamPlan(
        team=team,
        each=items_per_thread,
        width=math.gcd(width, items_per_thread),
        resident=resident,
        most_blocks=resident * device.sms if loops else None,
    )
