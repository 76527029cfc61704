"""Triton's streaming top-k for expert routing, `triton_kernels.topk`, from the copy in vLLM's wheel.

The package named triton-kernels on PyPI is somebody else's. Triton compiles the kernel at its first call.
"""

import importlib.util
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch

from topklab.core.device import Device
from topklab.core.errors import UnsupportedError
from topklab.lab.bench.peers import native, wheels
from topklab.lab.bench.peers.errors import MissingPeerError
from topklab.lab.bench.peers.original import Original
from topklab.lab.bench.workloads import Call, Result, Workload

PACKAGE = wheels.Carried("vllm", ("vllm/third_party/triton_kernels",))

_LONGEST_ROW = 32767  # It writes int16 indices.
_KS = (2, 4, 8, 16, 32)  # It keeps a power of two of winners, and no more than the 32 columns that it reads at a time.


class TritonKernels(Original):
    """Its winners come in ascending order of index. It always writes a bitmatrix of them too, which is in its time."""

    def __init__(self) -> None:
        super().__init__("triton_kernels", f"triton_kernels.topk ({wheels.requirement('vllm')})", "streaming", False)

    def refuse(self, workload: Workload) -> None:
        native.refuse_unless_plain(workload, (torch.float16, torch.bfloat16, torch.float32))
        fits = workload.k <= workload.n <= _LONGEST_ROW and workload.rows * workload.n < 1 << 31
        if workload.k not in _KS or not fits:
            raise UnsupportedError("it is run for k a power of two from 2 to 32, on rows of under 2^15")

    def build(self, workloads: Iterable[Workload], arch: str, python: str = wheels.THIS_PYTHON) -> list[Path]:
        return [PACKAGE.fetch()] if any(map(self.takes, workloads)) else []

    def prepare(self, workload: Workload, sorted: bool, device: Device) -> tuple[Call, str]:
        call = self._call(workload, device, softmax=False)
        if sorted:
            return lambda x: native.in_order(*call(x)), f"{self.title}, then torch.sort"
        return call, self.title

    def prepare_router(self, workload: Workload, device: Device) -> tuple[Call, str]:
        """As `prepare`, with its fused softmax over the winners. The call gives weights in x's dtype, and indices."""
        return self._call(workload, device, softmax=True), self.title

    def _call(self, workload: Workload, device: Device, softmax: bool) -> Callable[[torch.Tensor], Result]:
        self.refuse(workload)
        topk = self._module(device.arch).topk

        def call(x: torch.Tensor) -> Result:
            values, indices, _bitmatrix = topk(x, workload.k, apply_softmax=softmax)
            return values, indices

        return call

    def _module(self, arch: str) -> Any:
        if not importlib.util.find_spec("triton"):
            raise MissingPeerError("it needs Triton: run `pip install '.[triton]'` in a topklab checkout")
        return PACKAGE.imported("triton_kernels.topk", self.name, arch)


TRITON_KERNELS = TritonKernels()
