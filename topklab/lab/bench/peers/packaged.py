"""FlashInfer, DeepSelect and RAFT, which `topklab peers` builds from the headers in their wheels."""

import ctypes
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

from topklab.core.device import Device
from topklab.core.errors import UnsupportedError
from topklab.core.files import replacing
from topklab.core.integers import ceil_div
from topklab.core.keys import dtype_name
from topklab.lab.bench.peers import native, wheels
from topklab.lab.bench.peers.errors import not_built
from topklab.lab.bench.workloads import Call, Workload
from topklab.runtime.cache import cache_dir

_HOPPER = "sm_90"


@dataclass(frozen=True)
class Recipe:
    title: str
    wheels: tuple[str, ...]  # the first is the peer's own
    flags: str
    dtypes: tuple[torch.dtype, ...]
    limits: str
    takes: Callable[[Workload, str], bool]  # on this architecture
    can_sort: Callable[[Workload], bool]
    padding: int = 1  # its output rows are a multiple of this long
    linked: tuple[str, ...] = ()  # shared libraries that go beside ours


def _deepselect_takes(w: Workload, arch: str) -> bool:
    most = 4096 if w.dtype == torch.float32 else 512
    return arch == _HOPPER and w.n * w.dtype.itemsize % 128 == 0 and w.n < 1 << 23 and w.k <= most


RECIPES = {
    "flashinfer": Recipe(
        "FlashInfer TopKDispatch",
        ("flashinfer-python", "cuda-cccl"),
        f"-I{wheels.CCCL_HEADERS} -Iflashinfer/data/include",
        (torch.float32, torch.bfloat16),
        "rows of at most 2^21",  # it did not return from one giant row
        takes=lambda w, arch: w.n <= 1 << 21,
        can_sort=lambda w: w.k <= 2048,
    ),
    "deepselect": Recipe(
        "DeepSelect",
        ("sglang", "flashinfer-python"),
        f"-I{wheels.DEEPSELECT_HEADERS} -I{wheels.DEEPSELECT_HEADERS}/3rdparty/kerutils/include "
        "-Iflashinfer/data/cutlass/include --use_fast_math --ftz=false -Xptxas=--register-usage-level=10",
        (torch.float32, torch.bfloat16),
        "sm_90, rows of under 2^23 that fill whole 128 bytes, and k up to 4096 (bf16: 512)",
        takes=_deepselect_takes,
        can_sort=lambda w: w.dtype == torch.float32,
        padding=16,
    ),
    "raft": Recipe(
        "RAFT select_k",
        ("libraft-cu13", "librmm-cu13", "rapids-logger"),
        "-Ilibraft/include -Ilibraft/include/rapids -Ilibrmm/include -Irapids_logger/include "
        "-Llibrmm/lib64 -Lrapids_logger/lib64 -lrmm -lrapids_logger -Xlinker=-rpath,$ORIGIN",
        (torch.float32,),
        "rows of under 2^31",
        takes=lambda w, arch: w.n < 1 << 31,
        can_sort=lambda w: w.k <= 256,
        linked=("librmm/lib64/librmm.so", "rapids_logger/lib64/librapids_logger.so"),
    ),
}


@dataclass(frozen=True)
class Library:
    """One build of a peer. Its place in the cache needs neither nvcc nor the wheels, so it can be built elsewhere."""

    peer: str
    dtype: torch.dtype
    arch: str

    @property
    def source(self) -> Path:
        return Path(__file__).with_name(f"{self.peer}.cu")

    @property
    def path(self) -> Path:
        key = native.key_of(self.source, self._options(), RECIPES[self.peer].wheels)
        return cache_dir() / self.arch / f"{self.peer}-{dtype_name(self.dtype)}-{key}.so"

    def build(self) -> Path:
        """The library in the cache; if it is not there, its wheels are downloaded and it is compiled."""
        if not self.path.exists():
            native.need_nvcc(self.arch)
            folder = wheels.unpacked(*RECIPES[self.peer].wheels)
            for name in RECIPES[self.peer].linked:
                with replacing(self.path.with_name(Path(name).name)) as draft:
                    shutil.copyfile(folder / name, draft)
            native.compile_library(self.source, self._options(), self.path, folder)
        return self.path

    def _options(self) -> list[str]:
        target = native.with_features(self.arch).removeprefix("sm_")
        return [
            *native.FLAGS,
            "--expt-extended-lambda",
            f"-gencode=arch=compute_{target},code=sm_{target}",
            f"-DELEMENT={native.ELEMENTS[self.dtype]}",
            *RECIPES[self.peer].flags.split(),
        ]


def library_for(peer: str, workload: Workload, arch: str) -> Library:
    """Raises UnsupportedError for a workload that the peer does not take."""
    recipe = RECIPES[peer]
    native.refuse_unless_plain(workload, recipe.dtypes)
    if not recipe.takes(workload, arch):
        raise UnsupportedError(f"it takes {recipe.limits}")
    return Library(peer, workload.dtype, arch)


def prepare(peer: str, workload: Workload, sorted: bool, device: Device) -> tuple[Call, str]:
    """The call, and what it runs. Measuring downloads nothing, so the library must be in the cache."""
    recipe, path = RECIPES[peer], library_for(peer, workload, device.arch).path
    if not path.exists():
        raise not_built(peer, device.arch)
    return native.bind(
        getattr(ctypes.CDLL(str(path)), f"run_{peer}"),
        f"{recipe.title} ({wheels.requirement(recipe.wheels[0])})",
        workload,
        sorted,
        can_sort=recipe.can_sort(workload),
        pitch=ceil_div(workload.k, recipe.padding) * recipe.padding,
    )
