"""What a grid-stride loop does when its unsigned counter overflows: it reads elements twice, or never ends."""

import math
from typing import Any, Literal

import torch

from topklab.core.device import Device
from topklab.lab.published import cascade
from topklab.lab.studies.soundness import edits
from topklab.runtime.devices import device_of

Fate = Literal["right", "reads twice", "never ends"]

PUBLISHED_BITS = 32
_GPU_BITS = 24  # A counter this narrow overflows on a small array, and is still wider than any GPU's stride.


def limits(bits: int, stride: int) -> tuple[int, int]:
    """The greatest n at which no counter overflows, and the greatest at which all threads still end.

    A counter that keeps overflowing visits every position that is congruent to its first one modulo
    gcd(stride, 2^bits). Its thread ends only if one of those positions is n or more.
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
    """The threads in the proposal's grid, which has twice as many blocks as the GPU can hold at once."""
    return 2 * device.sms * (device.threads_per_sm // cascade.THREADS) * cascade.THREADS


def observed(top: list[int]) -> Fate:
    """The loop's fate, from the top two that the narrowed kernel found in the input 0, -1, -2 and so on.

    If the first element was read twice, it takes both places. A thread that would never end gives up, and reports
    that by inserting the greatest key.
    """
    fates: dict[tuple[int, ...], Fate] = {(0, -1): "right", (0, 0): "reads twice"}
    return "never ends" if top[0] == torch.iinfo(torch.int32).max else fates[tuple(top)]


def on_gpu(where: torch.device) -> list[dict[str, Any]]:
    """Run our copy of the kernel with a narrowed counter, at each limit and one element past it."""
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
