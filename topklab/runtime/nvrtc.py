"""CUDA C++ to cubin, through NVRTC."""

import functools
import io
import re
from dataclasses import dataclass
from pathlib import Path

from topklab.core.errors import CompileError
from topklab.runtime.cubin import Cubin

INCLUDE_DIR = Path(__file__).parents[1] / "kernels" / "include"


@dataclass(frozen=True)
class CudaSource:
    """An `extern "C"` kernel in a .cu file, with the macros that specialise it."""

    path: Path
    label: str  # the kernel's name
    macros: tuple[tuple[str, str], ...]

    @classmethod
    def of(cls, path: Path, name: str, **macros: int | str) -> "CudaSource":
        spelled = {macro: value if isinstance(value, str) else str(int(value)) for macro, value in macros.items()}
        return cls(path, name, tuple(sorted(spelled.items())))

    def fingerprint(self) -> str:
        return repr((self.label, self.macros)) + _text_with_headers(self.path)

    def build(self, arch: str) -> Cubin:
        from cuda.core import Program, ProgramOptions  # half a second that a cache hit does not pay

        options = ProgramOptions(
            name=self.path.name,
            arch=arch,
            std="c++20",
            device_int128=True,
            ptxas_options=["-v"],
            include_path=[str(self.path.parent), str(INCLUDE_DIR)],
            define_macro=list(self.macros) or None,
        )
        log = io.StringIO()
        try:
            code = Program(self.path.read_text("utf-8"), "c++", options).compile("cubin", logs=log).code
        except Exception as error:
            raise CompileError(f"{self.label} {dict(self.macros)} did not compile for {arch}: {error}") from error
        report = re.search(rf"for {self.label}\n.*?(\d+) bytes spill stores.*?Used (\d+) reg", log.getvalue(), re.S)
        spill_bytes, registers = map(int, report.groups()) if report else (None, None)
        return Cubin(self.label, bytes(code), registers=registers, spill_bytes=spill_bytes)


@functools.cache
def _text_with_headers(path: Path) -> str:
    text = path.read_text("utf-8")
    for header in re.findall(r'^#include "(.+?)"', text, re.M):
        text += _text_with_headers((INCLUDE_DIR if header.startswith("topklab/") else path.parent) / header)
    return text
