"""What the reductions study measures: our `argmax` and `max` beside torch's, checked and timed as a top-1."""

from collections.abc import Callable
from typing import Any

import torch

from topklab.core.device import Device
from topklab.lab.bench import contestants
from topklab.lab.bench.contestants import Contestant
from topklab.lab.bench.sweep import Case
from topklab.lab.bench.workloads import Call, Workload, parse
from topklab.ops.extremes import function as ours

_WORKLOADS = (
    "4096x16384,k=1",
    "16384x4096,k=1,dim=0",
    "4096x16383,k=1",  # rows that are not aligned
    "16383x4096,k=1,dim=0",  # the same, which along this axis means scalar loads
    "4096x32768,k=1,dtype=bf16",
    "32768x4096,k=1,dtype=bf16,dim=0",
    "4096x65536,k=1,dtype=int8",
    "524288x128,k=1",
    "128x524288,k=1,dim=0",
    "1x67108864,k=1",
    "64x151936,k=1",
    "1x151936,k=1",
    "8x50257,k=1,dtype=bf16",
)


def list_cases() -> list[Case]:
    """Both axes, narrow dtypes, unaligned rows, one giant row, and the shapes of greedy decoding."""
    return [Case(parse(text, "reductions"), _line_up) for text in _WORKLOADS]


def _line_up(workload: Workload, device: Device) -> list[Contestant]:
    return [
        _contestant("argmax", "engine", lambda x, dim: (None, ours.argmax(x, dim, True))),
        _contestant("torch_argmax", "peer", lambda x, dim: (None, torch.argmax(x, dim, True))),
        _contestant("max", "engine", lambda x, dim: ours.max(x, dim, True)),
        _contestant("torch_max", "peer", lambda x, dim: torch.max(x, dim, True)),
        contestants.FLOOR,
    ]


def _contestant(name: str, role: str, reduce: Callable[[torch.Tensor, int], Any]) -> Contestant:
    def prepare(workload: Workload, sorted: bool, x: torch.Tensor) -> tuple[Call, str]:
        return lambda x: reduce(x, workload.dim), name

    return Contestant(name, role, prepare, whole_contract=role == "engine")
