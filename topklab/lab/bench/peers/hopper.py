"""A library around kernels that SGLang or TensorRT-LLM compile for the GPU at hand. Our options are those for sm_90."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from topklab.core.errors import UnsupportedError
from topklab.lab.bench.peers import ffi, native, wheels
from topklab.lab.bench.peers.errors import not_built
from topklab.runtime.cache import cache_dir

ARCH = "sm_90"
SGLANG_FLAGS = (
    "-DSGL_CUDA_ARCH=900",
    f"-I{wheels.SGLANG_KERNELS}/include",
    f"-I{wheels.SGLANG_KERNELS}/csrc",
    "-Itvm_ffi/include",
    *ffi.LINK_FLAGS,
)


def refuse_other_gpus(arch: str) -> None:
    if arch != ARCH:
        raise UnsupportedError(f"it is run on {ARCH} only")


@dataclass(frozen=True)
class HopperLibrary:
    peer: str
    source_name: str  # of a file beside this one
    wheels: tuple[str, ...]
    flags: tuple[str, ...]  # with paths relative to the unpacked wheels
    write_headers: Callable[[Path], None] = lambda folder: None  # those that the wheels in that folder do not have

    @property
    def path(self) -> Path:
        key = native.key_of(self._source, self._options(), self.wheels)
        return cache_dir() / ARCH / f"{self._source.stem}-{key}.so"

    def build(self, arch: str, python: str) -> list[Path]:
        """What it needs in the cache. For another architecture than sm_90, that is nothing."""
        if arch != ARCH:
            return []
        if not self.path.exists():
            native.need_nvcc(arch)
            folder = wheels.unpacked(*self.wheels)
            self.write_headers(folder)
            native.compile_library(self._source, self._options(), self.path, folder)
        return [self.path, ffi.runtime(python).fetch()] if ffi.WHEEL in self.wheels else [self.path]

    def built(self, arch: str) -> Path:
        """The library's path. Measuring downloads nothing, so one that is not in the cache is an error."""
        refuse_other_gpus(arch)
        if not self.path.exists():
            raise not_built(self.peer, arch)
        return self.path

    @property
    def _source(self) -> Path:
        return Path(__file__).with_name(self.source_name)

    def _options(self) -> list[str]:
        return [*native.FLAGS, "--expt-extended-lambda", "-gencode=arch=compute_90a,code=sm_90a", *self.flags]
