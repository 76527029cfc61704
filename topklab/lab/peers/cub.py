"""CUB's DeviceTopK and DeviceBatchedTopK, built by nvcc from the headers of the cuda-cccl package."""

import contextlib
import ctypes
import functools
import hashlib
import itertools
import shutil
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import torch

from topklab.core.device import Device
from topklab.core.errors import CompileError, UnsupportedError, require
from topklab.core.files import replacing
from topklab.core.keys import dtype_name
from topklab.lab.workloads import Call, Result, Workload
from topklab.runtime.cache import cache_dir

# By the peer's name, which is also its entry point in cub.cu.
FUNCTIONS = {
    "cub_device": "DeviceTopK::MaxPairs",
    "cub_keys": "DeviceTopK::MaxKeys",
    "cub_batched": "DeviceBatchedTopK::MaxPairs",
}

_SOURCE = Path(__file__).with_suffix(".cu")
_FLAGS = "-shared -O3 -DNDEBUG -std=c++20 -w --expt-relaxed-constexpr -Xcompiler=-fPIC -Xlinker=-s"
_ELEMENTS = {torch.float16: "__half", torch.bfloat16: "__nv_bfloat16", torch.float32: "float", torch.float64: "double"}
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
        key = hashlib.sha256(repr(self._options()).encode() + _SOURCE.read_bytes()).hexdigest()
        family = "cub_batched" if self.batched else "cub_device"
        return cache_dir() / self.arch / f"{family}-{dtype_name(self.dtype)}-{key[:32]}.so"

    def build(self) -> Path:
        """The library in the cache, compiled first if it is not there."""
        if self.path.exists():
            return self.path
        headers = Path(require("cuda.cccl.headers", "cub").__path__[0]) / "include"
        if not shutil.which("nvcc"):
            raise CompileError(
                f"the CUB peers need nvcc on PATH, or a cache filled by `topklab peers --arch {self.arch}`"
            )
        with replacing(self.path) as draft:
            command = ["nvcc", *self._options(), f"-I{headers}", str(_SOURCE), "-o", str(draft)]
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode:
                raise CompileError(f"nvcc could not build {self.path.name}:\n{done.stderr[-2000:]}")
        return self.path

    def _options(self) -> list[str]:
        macros = {"BATCHED": int(self.batched), "ELEMENT": _ELEMENTS[self.dtype], "LONGEST_ROW": self.longest_row}
        return [*_FLAGS.split(), f"-arch={self.arch}", *(f"-D{name}={value}" for name, value in macros.items())]


def library_for(peer: str, workload: Workload, arch: str) -> Library:
    """Raises UnsupportedError for a workload that the peer does not take."""
    library = Library(peer == "cub_batched", workload.dtype, arch)
    if workload.dim != -1 or not workload.largest:
        raise UnsupportedError("it is run for the largest along the last axis only")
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


class _Call(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("x", "values", "indices")),
        *((name, ctypes.c_int64) for name in ("rows", "n", "k")),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_size_t),
        ("stream", ctypes.c_void_p),
    )


def prepare(peer: str, workload: Workload, sorted: bool, device: Device) -> tuple[Call, str]:
    """The call, and what it runs. CUB does not order its winners, so torch.sort follows it where that is asked for."""
    loaded = _load(library_for(peer, workload, device.arch))
    values = torch.empty(workload.rows, workload.k, dtype=workload.dtype, device="cuda")
    indices = torch.empty_like(values, dtype=torch.int32)
    arguments = _Call(None, values.data_ptr(), indices.data_ptr(), workload.rows, workload.n, workload.k)

    def enter() -> None:
        arguments.stream = torch.cuda.current_stream().cuda_stream
        if status := getattr(loaded, peer)(ctypes.byref(arguments)):
            raise RuntimeError(f"{FUNCTIONS[peer]} returned CUDA error {status}")

    enter()
    workspace = values.new_empty(max(arguments.workspace_bytes, 1), dtype=torch.uint8)

    def call(x: torch.Tensor) -> Result:
        arguments.x, arguments.workspace = x.data_ptr(), workspace.data_ptr()
        enter()
        top, order = values.sort(descending=True) if sorted else (values, None)
        if peer == "cub_keys":
            return top, None
        return top, indices if order is None else indices.gather(1, order)

    version = loaded.cub_version()
    name = f"CUB {version // 100_000}.{version // 100 % 1000}.{version % 100} {FUNCTIONS[peer]}"
    return call, f"{name}, then torch.sort" if sorted else name


@functools.cache
def _load(library: Library) -> ctypes.CDLL:
    return ctypes.CDLL(str(library.build()))
