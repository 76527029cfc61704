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
_MOST_EACH = 32  # a lane's winners are the bits of one word
_MOST_K = 32  # a lane's k best stay in its registers
MOST_EXPERTS = _WARP * _MOST_EACH
MOST_ROWS = 2**30  # the kernels count rows in 32 bits
# Blocks per SM, on an H100 at 16384 rows. Looping, which takes about 110 registers, saves 3% on DeepSeek-V3's layer in
# fp32; on ungrouped and 16-bit layers it costs as much or more. Otherwise 64 registers serve, up to k = 16.
_RESIDENT, _RESIDENT_WITH_MORE_REGISTERS = 8, 4


@dataclass(frozen=True)
class TeamPlan:
    """`team` lanes take a row, `each` experts apiece, and load `width` logits at a time."""

    team: int
    each: int
    width: int
    resident: int  # blocks that an SM must hold, which caps the registers
    most_blocks: int | None  # if given, blocks loop over the rows, and load the next while they choose
    threads: int = 128

    @property
    def rows(self) -> int:
        """Of one block."""
        return self.threads // self.team


def plan_teams(router: Router, device: Device) -> TeamPlan | Refusal:
    if device.vendor != "cuda" or device.capability < (8, 0):
        return Refusal("the team kernel needs an NVIDIA GPU of compute capability 8.0 or later")
    if torch.float64 in (router.dtype, router.weight_dtype):
        return Refusal("the team kernel computes in float32")
    if router.k > _MOST_K:
        return Refusal(f"the team kernel takes k up to {_MOST_K}")
    # As few lanes as can hold a group: a comparison within a lane is one instruction, and across lanes a shuffle more.
    lanes = next_power_of_two(ceil_div(router.group_size, _MOST_EACH))
    width = math.gcd(VECTOR_BYTES // router.dtype.itemsize, router.experts)
    if router.groups == 1:  # with four lanes, a load still reads whole 64-byte pieces of a row
        lanes = max(lanes, clamp(next_power_of_two(router.experts // width), 1, 4))
        each = ceil_div(router.experts, lanes * width) * width
    elif router.group_size % lanes:
        return Refusal(f"a group of {router.group_size} experts does not split evenly over {lanes} lanes")
    else:
        each = router.group_size // lanes
    team = next_power_of_two(router.groups) * lanes
    if team > _WARP:
        return Refusal(f"a row would take {team} lanes, and a warp has {_WARP}")
    loops = router.dtype == torch.float32 and router.groups > 1
    resident = _RESIDENT_WITH_MORE_REGISTERS if loops or router.k > 16 else _RESIDENT
    return TeamPlan(team, each, math.gcd(width, each), resident, resident * device.sms if loops else None)
