"""What a kernel takes of an SM, and so how many of its blocks fit on one. None of this needs a GPU."""

from typing import Any, NamedTuple

from topklab.core.device import Device
from topklab.core.integers import ceil_div
from topklab.kernels.cute.device.sizes import WARP
from topklab.lab.display import listed
from topklab.lab.profile.launches import Seen
from topklab.runtime.cubin import Cubin, section_span

# The allocation rules of every GPU from compute capability 8.0 on, as in the toolkit's cuda_occupancy.h.
_SCHEDULERS = 4  # Each has its own quarter of the register file, and a warp cannot span two.
_REGISTERS_PER_SCHEDULER = 16384
_REGISTER_UNIT = 256  # A warp's registers are rounded up to a multiple of this.
_SHARED_UNIT = 128
_RESERVED_SHARED_BYTES = 1024  # The driver takes this much for each block.
_BLOCK_SLOTS = {(8, 6): 16, (8, 7): 16, (8, 9): 24, (11, 0): 24, (12, 0): 24, (12, 1): 24}
_USUAL_BLOCK_SLOTS = 32


class Occupancy(NamedTuple):
    blocks_per_sm: int
    share: float  # of the SM's warp slots that those blocks fill
    limited_by: str


def static_shared_bytes(cubin: Cubin, device: Device) -> int:
    """From sm_90 on, a kernel's section of shared memory starts with the part that the driver reserves."""
    size = len(section_span(cubin.code, f".nv.shared.{cubin.name}"))
    return max(size - _RESERVED_SHARED_BYTES, 0) if device.capability >= (9, 0) else size


def occupancy(threads: int, registers: int, shared_bytes: int, device: Device) -> Occupancy:
    """The most that the resources allow. A small grid or the shape of a cluster may keep an SM below that."""
    warps = ceil_div(threads, WARP)
    warp_slots = device.threads_per_sm // WARP
    warp_registers = _rounded_up(max(registers, 1) * WARP, _REGISTER_UNIT)
    limits = {
        "warp slots": warp_slots // warps,
        "registers": _REGISTERS_PER_SCHEDULER // warp_registers * _SCHEDULERS // warps,
        "shared memory": device.shared_per_sm // _rounded_up(shared_bytes + _RESERVED_SHARED_BYTES, _SHARED_UNIT),
        "block slots": _BLOCK_SLOTS.get(device.capability, _USUAL_BLOCK_SLOTS),
    }
    blocks = min(limits.values())
    return Occupancy(blocks, blocks * warps / warp_slots, listed(name for name in limits if limits[name] == blocks))


def resources_of(launch: Seen, cubin: Cubin, device: Device) -> dict[str, Any]:
    """A line of `Profile.kernels`, for the launch's own cubin or for its build with timers."""
    shared_bytes = static_shared_bytes(cubin, device) + launch.dynamic_shared_bytes
    fitting = occupancy(launch.threads, cubin.registers or 0, shared_bytes, device)
    return {
        "kernel": launch.name,
        "blocks": launch.blocks,
        "threads": launch.threads,
        "cluster": launch.cluster,
        "registers": cubin.registers or 0,
        "spill_bytes": cubin.spill_bytes or 0,
        "shared_bytes": shared_bytes,
        "blocks_per_sm": fitting.blocks_per_sm,
        "occupancy": fitting.share,
        "limited_by": fitting.limited_by,
        "waves": launch.blocks / (max(fitting.blocks_per_sm, 1) * device.sms),
    }


def _rounded_up(number: int, unit: int) -> int:
    return ceil_div(number, unit) * unit
