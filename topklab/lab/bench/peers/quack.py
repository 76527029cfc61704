"""The top-k of Dao-AILab's quack, a CuTe DSL kernel that sorts short rows in registers.

It widens each value to fp32 and overwrites the lowest bits with the column. A 16-bit value has zeros there. An fp32
value loses those bits, so the result in fp32 is inexact by design.
"""

from collections.abc import Iterable
from pathlib import Path

import torch

from topklab.core.device import Device
from topklab.core.errors import UnsupportedError
from topklab.core.integers import next_power_of_two
from topklab.core.keys import dtype_name
from topklab.lab.bench.peers import ffi, native, wheels
from topklab.lab.bench.peers.errors import not_built
from topklab.lab.bench.workloads import Call, Result, Workload

NAME, WHEEL = "quack", "quack-kernels"

_SHORTEST, _LONGEST = 32, 4096
_MIN_SLOTS, _MAX_K = 4, 128


def refuse(w: Workload) -> None:
    """Raises UnsupportedError for a workload that it does not take."""
    native.refuse_unless_plain(w, (torch.bfloat16, torch.float32))
    if not (_SHORTEST <= w.n <= _LONGEST and w.n == next_power_of_two(w.n) and w.k <= _MAX_K):
        raise UnsupportedError("it is run on rows whose length is a power of two from 32 to 4096, for k up to 128")


def ignored_bits(w: Workload) -> int:
    """How many of a value's lowest bits play no part in its choice."""
    return (w.n - 1).bit_length() if w.dtype == torch.float32 else 0


def build(workloads: Iterable[Workload], arch: str, python: str) -> list[Path]:
    return ffi.export([_export(w, arch) for w in native.taken(workloads, refuse)], python, [WHEEL])


def prepare(w: Workload, sorted: bool, device: Device) -> tuple[Call, str]:
    """The call, and what it runs. Its result is always sorted."""
    refuse(w)
    export = _export(w, device.arch)
    if not export.path.exists():
        raise not_built(NAME, device.arch, w)
    kernel = export.function(NAME)
    values = torch.empty(w.rows, _slots(w), dtype=w.dtype, device="cuda")
    indices = torch.empty_like(values, dtype=torch.int32)

    def call(x: torch.Tensor) -> Result:
        kernel(x, values, indices)
        return values[:, : w.k], indices[:, : w.k]

    return call, f"quack TopK ({wheels.requirement(WHEEL)})"


def _slots(w: Workload) -> int:
    """It finds a power of two of winners, of which the first k are used."""
    return max(next_power_of_two(w.k), _MIN_SLOTS)


def _export(w: Workload, arch: str) -> ffi.Export:
    return ffi.Export.of(NAME, [dtype_name(w.dtype), w.n, _slots(w)], wheels.requirement(WHEEL), arch)
