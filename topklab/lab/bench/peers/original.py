"""The base of a published kernel that topklab also has a version of, run as its authors shipped it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path

import torch

from topklab.core.device import Device
from topklab.core.errors import UnsupportedError
from topklab.lab.bench.peers import native, wheels
from topklab.lab.bench.workloads import Call, Workload
from topklab.runtime.devices import device_of


class Original(ABC):
    """A peer that is also a plain function, `original(x, k)`, so that `topklab.check` can attack it."""

    def __init__(self, name: str, title: str, variant: str, sorts: bool) -> None:
        self.name = self.__name__ = name  # `check` names a function by its __name__
        self.title = title  # whose code it is, with the package and its version
        self.variant = variant  # the name of our version of it
        self.sorts = sorts  # whether its winners come in the order of their values

    @abstractmethod
    def refuse(self, workload: Workload) -> None:
        """Raise UnsupportedError for a workload that the kernel does not take, whether it is built or not."""

    @abstractmethod
    def build(self, workloads: Iterable[Workload], arch: str, python: str = wheels.THIS_PYTHON) -> list[Path]:
        """Put into the cache what it needs for those of the workloads that it takes. This needs no GPU."""

    @abstractmethod
    def prepare(self, workload: Workload, sorted: bool, device: Device) -> tuple[Call, str]:
        """The call to time, and what it runs. Raises MissingPeerError if `build` has not made what that needs."""

    def takes(self, workload: Workload) -> bool:
        return bool(native.taken([workload], self.refuse))

    def accepts(self, x: torch.Tensor, k: int) -> bool:
        """Whether it takes this [rows, n] tensor, which may be on any device."""
        return x.ndim == 2 and x.numel() > 0 and x.is_contiguous() and self.takes(workload_of(x, k))

    def __call__(self, x: torch.Tensor, k: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The k largest of each row of a CUDA tensor, in the kernel's own order, with its indices widened to int64."""
        if not (x.is_cuda and x.ndim == 2 and x.numel() > 0 and x.is_contiguous()):
            raise UnsupportedError(f"{self.name} takes a contiguous CUDA tensor of [rows, n] that is not empty")
        call, _ = self.prepare(workload_of(x, k), self.sorts, device_of(x.device))
        with torch.cuda.device(x.device):
            result = call(x)
        assert result is not None
        values, indices = result
        return values, indices.long()


def workload_of(x: torch.Tensor, k: int) -> Workload:
    return Workload("own", x.shape[0], x.shape[1], k, x.dtype)
