"""Which calls of torch.topk the override takes. Pure: a policy sees a call and a GPU as plain data."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch

from topklab.core.device import Device
from topklab.core.integers import next_power_of_two
from topklab.core.keys import DTYPES
from topklab.dispatch.registry import DEFAULT
from topklab.kernels.variant import Refusal


class Operand(NamedTuple):
    shape: tuple[int, ...]
    dtype: torch.dtype
    contiguous: bool = True
    copy_on_write: bool = False


class Call(NamedTuple):
    x: Operand
    k: int
    dim: int = -1
    largest: bool = True
    sorted: bool = True
    deterministic: bool = False  # torch.use_deterministic_algorithms
    out: tuple[Operand, Operand] | None = None


# To the name of the variant that runs the call, or the reason for passing it on: one of a few fixed sentences.
Policy = Callable[[Call, Device], str | Refusal]


def default(call: Call, device: Device) -> str | Refusal:
    """Every valid call. An invalid one is passed on, so that the error is torch's own."""
    shape = call.x.shape or (1,)
    if call.x.dtype not in DTYPES:
        return Refusal("the dtype is not one of topklab's")
    if not (-len(shape) <= call.dim < len(shape) and 0 <= call.k <= shape[call.dim]):
        return Refusal("dim or k is out of range")
    if call.out and (call.out[0].dtype, call.out[1].dtype) != (call.x.dtype, torch.int64):
        return Refusal("an output has the wrong dtype")
    return DEFAULT.name


_REGISTER_LENGTHS = {16: range(64, 2049), 32: range(256, 257)}  # by k
_RADIX_LEAST_MULTIPLE = {64: 2, 128: 2, 256: 2, 512: 8, 1024: 32}  # of k, for n


def published(call: Call, device: Device) -> str | Refusal:
    """The gate of PyTorch's own CuTe DSL override, which its authors tuned on a B200."""
    x, k = call.x, call.k
    *batch, n = x.shape or (1,)
    checks = (
        (x.dtype == torch.float32, "the input is not float32"),
        (not x.copy_on_write, "the input is copy-on-write"),
        (call.largest and call.sorted, "it is not both largest and sorted"),
        (x.contiguous, "the input is not contiguous"),
        (call.dim in (-1, len(batch)), "the axis is not the last"),
        (math.prod(batch) >= device.sms, "there are fewer rows than SMs"),
        (call.out is None or _fits(call.out, (*batch, k)), "an output does not fit, or is copy-on-write"),
    )
    for holds, reason in checks:
        if not holds:
            return Refusal(reason)
    if n in _REGISTER_LENGTHS.get(k, ()) and n == next_power_of_two(n):
        return "register"
    if k in _RADIX_LEAST_MULTIPLE and n % 4 == 0 and n >= _RADIX_LEAST_MULTIPLE[k] * k:
        return "radix_deterministic" if call.deterministic else "radix"
    return Refusal("n and k are outside the gate")


def _fits(out: tuple[Operand, Operand], shape: tuple[int, ...]) -> bool:
    return [(t.shape, t.dtype, t.copy_on_write) for t in out] == [
        (shape, torch.float32, False),
        (shape, torch.int64, False),
    ]


POLICIES: dict[str, Policy] = {"default": default, "published": published}
