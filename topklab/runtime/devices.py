"""The installed GPUs, as plain data."""

import functools
from typing import Any

import torch

from topklab.core.device import H100, Device


def device_of(where: torch.device) -> Device:
    """The GPU that holds a tensor. Models and explanations of CPU tensors are planned for an H100."""
    if where.type != "cuda":
        return H100
    return _installed(torch.cuda.current_device() if where.index is None else where.index)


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
