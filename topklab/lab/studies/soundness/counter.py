"""What becomes of a grid-stride loop whose counter wraps."""

import math
from typing import Any, Literal

import torch

from topklab.core.device import Device
from topklab.lab.published import cascade
from topklab.lab.studies.soundness import edits
from topklab.runtime.devices import device_of

Fate = Literal["right", "reads twice", "never ends"]

PUBLISHED_BITS = 32
_GPU_BITS = 24  # room for the stride of any GPU


def limits(bits: int, stride: int) -> tuple[int, int]:
    """The greatest n at which no counter wraps, and the greatest at which all threads still end.

    A thread visits every position that equals its first modulo gcd(stride, 2^bits), and ends at one that is n or more.
    """
    return 2**bits - stride, 2**bits - math.gcd(stride, 2**bits)


def predicted(n: int, bits: int, stride: int) -> Fate:
    right, ends = limits(bits, stride)
    return "right" if n <= right else "reads twice" if n <= ends else "never ends"


def walked(n: int, bits: int, stride: int) -> Fate:
    """Run every thread's loop, until it ends or comes back to a position."""
    reads = 0
    for position in range(stride):
        seen = set()
        while position < n:
            if position in seen:
                return "never ends"
            seen.add(position)
            position = (position + stride) % 2**bits
        reads += len(seen)
    return "right" if reads == n else "reads twice"


def published_stride(device: Device) -> int:
    """Twice the resident blocks."""
    return 2 * device.sms * (device.threads_per_sm // cascade.THREADS) * cascade.THREADS


def observed(top: list[int]) -> Fate:
    """From the narrowed kernel's top two of 0, -1, -2 and so on."""
    fates: dict[tuple[int, ...], Fate] = {(0, -1): "right", (0, 0): "reads twice"}
    return "never ends" if top[0] == torch.iinfo(torch.int32).max else fates[tuple(top)]


def on_gpu(where: torch.device) -> list[dict[str, Any]]:
    """The real kernel with a narrowed counter, on both sides of both limits."""
    stride, source = published_stride(device_of(where)), edits.narrowed(_GPU_BITS)
    x = -torch.arange(2**_GPU_BITS, dtype=torch.int32, device=where)
    return [
        {
            "bits": _GPU_BITS,
            "stride": stride,
            "n": n,
            "observed": observed(cascade.run(x[:n], 2, sentinel="lowest", source=source).tolist()),
        }
        for limit in limits(_GPU_BITS, stride)
        for n in (limit, limit + 1)
    ]
