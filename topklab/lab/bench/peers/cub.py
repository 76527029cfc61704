"""CUB's DeviceTopK and DeviceBatchedTopK, built by nvcc from the headers of the cuda-cccl package."""

import contextlib
import ctypes
import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import torch

from topklab.core.device import Device
from topklab.core.errors import UnsupportedError, require
from topklab.core.keys import dtype_name
from topklab.lab.bench.peers import native, wheels
from topklab.lab.bench.workloads import Call, Workload
from topklab.runtime.cache import cache_dir

# By the peer's name, which is also its entry point in cub.cu.
FUNCTIONS = {
    "cub_device": "DeviceTopK::MaxPairs",
    "cub_keys": "DeviceTopK::MaxKeys",
    "cub_batched": "DeviceBatchedTopK::MaxPairs",
}

_SOURCE = Path(__file__).with_suffix(".cu")
# CUB's own limits: rows that one block holds, and from sm_90 on those that a cluster streams.
_LONGEST_BLOCK_ROW, _LONGEST_CLUSTER_ROW = 8192, 1 << 21


@dataclass(frozen=True)
class Library:
    """One build of cub.cu. Its place in the cache needs neither nvcc nor the headers, so it can be built elsewhere."""

    batched: bool
    dtype: torch.dtype
    arch: str

    @property
    def longest_row(self) -> int:
        if not self.batched:
            return torch.iinfo(torch.int32).max
        return _LONGEST_CLUSTER_ROW if int(self.arch.removeprefix("sm_")) >= 90 else _LONGEST_BLOCK_ROW

    @property
    def path(self) -> Path:
        key = native.key_of(_SOURCE, self._options(), ["cuda-cccl"])
        family = "cub_batched" if self.batched else "cub_device"
        return cache_dir() / self.arch / f"{family}-{dtype_name(self.dtype)}-{key}.so"

    def build(self, download: bool = False) -> Path:
        """The library in the cache, compiled first if it is not there, from the installed headers or the wheel's."""
        if not self.path.exists():
            native.need_nvcc(self.arch)
            headers = wheels.unpacked("cuda-cccl") / wheels.CCCL_HEADERS if download else _installed_headers()
            native.compile_library(_SOURCE, [*self._options(), f"-I{headers}"], self.path)
        return self.path

    def _options(self) -> list[str]:
        macros = {"BATCHED": int(self.batched), "ELEMENT": native.ELEMENTS[self.dtype], "LONGEST_ROW": self.longest_row}
        return [*native.FLAGS, f"-arch={self.arch}", *(f"-D{name}={value}" for name, value in macros.items())]


def _installed_headers() -> Path:
    return Path(require("cuda.cccl.headers", "cub").__path__[0]) / "include"


def library_for(peer: str, workload: Workload, arch: str) -> Library:
    """Raises UnsupportedError for a workload that the peer does not take."""
    library = Library(peer == "cub_batched", workload.dtype, arch)
    native.refuse_unless_plain(workload, native.ELEMENTS)
    if workload.rows > 1 and not library.batched:
        raise UnsupportedError("it takes one row")
    if workload.n > library.longest_row:
        raise UnsupportedError(f"it takes rows of at most {library.longest_row}")
    return library


def libraries(peers: Iterable[str], workloads: Iterable[Workload], arch: str) -> list[Library]:
    """Those that it takes to run the CUB peers among `peers` on these workloads."""
    needed = []
    for peer, workload in itertools.product(sorted(FUNCTIONS.keys() & peers), workloads):
        with contextlib.suppress(UnsupportedError):
            needed.append(library_for(peer, workload, arch))
    return list(dict.fromkeys(needed))


def prepare(peer: str, workload: Workload, sorted: bool, device: Device) -> tuple[Call, str]:
    """The call, and what it runs. CUB does not order its winners, so torch.sort follows it where that is asked for."""
    loaded = ctypes.CDLL(str(library_for(peer, workload, device.arch).build()))
    version = loaded.cub_version()
    name = f"CUB {version // 100_000}.{version // 100 % 1000}.{version % 100} {FUNCTIONS[peer]}"
    return native.bind(getattr(loaded, peer), name, workload, sorted, has_indices=peer != "cub_keys")
