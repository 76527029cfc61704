"""The installed GPUs, as plain data."""

import dataclasses
import functools
from typing import Any

import torch

from topklab.core.device import H100, Device
from topklab.core.integers import previous_power_of_two


def device_of(where: torch.device) -> Device:
    """The GPU that holds a tensor, as its current stream can use it. A CPU or meta tensor is planned for an H100."""
    if where.type != "cuda":
        return H100
    index = torch.cuda.current_device() if where.index is None else where.index
    device = _installed(index)
    if not device.has_clusters:
        return device
    from topklab.runtime import driver  # This keeps `import topklab` to torch alone.

    # The answer is not kept, because a green context allows smaller clusters than the whole GPU does.
    return dataclasses.replace(device, max_cluster_blocks=previous_power_of_two(driver.largest_cluster(index)))


def as_device(device: Device | torch.device | str | int) -> Device:
    """The `device=` of `explain` and `warmup`: a description of a GPU, or any of torch's names for an installed one."""
    if isinstance(device, Device):
        return device
    if isinstance(device, bool) or not isinstance(device, torch.device | str | int):
        raise TypeError(f"device must be a topklab Device or name a CUDA device, not {type(device).__name__}")
    where = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if where.type != "cuda" or (where.index or 0) >= torch.cuda.device_count():
        raise ValueError(
            f"device={device!r} names no GPU of this machine, which has {torch.cuda.device_count()}. "
            "To plan for another, give a Device such as topklab.core.device.A100"
        )
    return device_of(where)


@functools.cache
def _installed(index: int) -> Device:
    found: Any = torch.cuda.get_device_properties(index)
    return Device(
        name=found.name,
        sms=found.multi_processor_count,
        capability=(found.major, found.minor),
        shared_per_block=found.shared_memory_per_block_optin,
        shared_per_sm=found.shared_memory_per_multiprocessor,
        threads_per_sm=found.max_threads_per_multi_processor,
        l2_bytes=found.L2_cache_size,
        vendor="rocm" if torch.version.hip else "cuda",
    )
