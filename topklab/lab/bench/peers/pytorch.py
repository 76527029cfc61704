"""The CuTe DSL kernels of PyTorch's own override of aten::topk, exported from the torch 2.13 wheel."""

from collections.abc import Iterable
from pathlib import Path

import torch

from topklab.core.device import Device
from topklab.core.errors import UnsupportedError
from topklab.lab.bench.peers import ffi, native, wheels
from topklab.lab.bench.peers.errors import not_built
from topklab.lab.bench.peers.original import Original
from topklab.lab.bench.workloads import Call, Result, Workload

VERSION = "2.13.0"

_REGISTER_KS, _RADIX_KS = (16, 32), (64, 128, 256, 512, 1024)
_REGISTER_LENGTHS = (32, 64, 128, 256, 512, 1024, 2048)  # Each lane of a warp holds a power of two of the elements.
_LONGEST_RADIX_ROW = 1 << 20  # This limit is ours: one block reads a row five times, so a giant row takes seconds.


class TorchKernel(Original):
    """It is run wherever the kernel can run, which is in more places than PyTorch's gate sends to it.

    The time is the kernel's alone. PyTorch follows it with a second kernel that widens the indices from int32.
    """

    def __init__(self, variant: str) -> None:
        title = f"PyTorch's {variant} kernel (torch=={VERSION})"
        super().__init__(f"torch_{variant}", title, variant, sorts=True)

    def refuse(self, workload: Workload) -> None:
        native.refuse_unless_plain(workload, (torch.float32,))
        n, k = workload.n, workload.k
        if self.variant == "register":
            if k not in _REGISTER_KS or n not in _REGISTER_LENGTHS:
                raise UnsupportedError(
                    "it takes k of 16 or 32, and rows whose length is a power of two from 32 to 2048"
                )
        elif k not in _RADIX_KS or n % 4 or not k <= n <= _LONGEST_RADIX_ROW:
            raise UnsupportedError(
                "it is run for k a power of two from 64 to 1024, on rows of up to 2^20 that fill whole 16 bytes"
            )

    def export(self, workload: Workload, arch: str) -> ffi.Export:
        """One build serves any number of rows."""
        return ffi.Export.of(self.name, [workload.n, workload.k], f"torch=={VERSION}", arch)

    def build(self, workloads: Iterable[Workload], arch: str, python: str = wheels.THIS_PYTHON) -> list[Path]:
        return ffi.export([self.export(workload, arch) for workload in workloads if self.takes(workload)], python)

    def prepare(self, workload: Workload, sorted: bool, device: Device) -> tuple[Call, str]:
        self.refuse(workload)
        export = self.export(workload, device.arch)
        if not export.path.exists():
            raise not_built(self.name, device.arch, workload)
        kernel = export.function(self.name)

        def call(x: torch.Tensor) -> Result:
            values = x.new_empty(workload.rows, workload.k)
            indices = torch.empty_like(values, dtype=torch.int32)
            kernel(x, values, indices)
            return values, indices

        return call, self.title


REGISTER, RADIX, RADIX_DETERMINISTIC = map(TorchKernel, ("register", "radix", "radix_deterministic"))
