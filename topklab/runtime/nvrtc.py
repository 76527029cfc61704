"""CUDA C++ to cubin, through NVRTC."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from topklab.core.errors import CompileError
from topklab.runtime.cubin import Cubin, Files, installed_cuda_major
from topklab.runtime.frozen import FrozenFiles

INCLUDE_DIR = Path(__file__).parents[1] / "kernels" / "include"

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.M)
_EMBEDDED_ARCHS = (87, 101)  # Code for these Tegra chips runs on no other GPU of the same major version.


@dataclass(frozen=True)
class CudaSource:
    """An `extern "C"` kernel in a .cu file, with the macros that specialise it."""

    path: Path
    label: str  # the kernel's name
    macros: tuple[tuple[str, str], ...]
    frozen: FrozenFiles | None = None  # A fork's files, which take the place of the disk.
    line_info: bool = False  # Whether the cubin says which source line each instruction came from.

    @classmethod
    def of(cls, path: Path, name: str, **macros: int | str) -> "CudaSource":
        spelled = {macro: value if isinstance(value, str) else str(int(value)) for macro, value in macros.items()}
        return cls(path, name, tuple(sorted(spelled.items())))

    def read(self) -> Files:
        """The .cu file, then every header that it includes by name, directly or through another."""
        if self.frozen is None:
            return with_headers([self.path.resolve()], lambda path: path.read_text("utf-8-sig"), self._find)
        if self.path not in self.frozen.files:
            raise FileNotFoundError(
                f"the fork has lost its file {self.path}, or is older than that file. "
                "Keep its diff(), call reset(), and make the edits again."
            )
        return with_headers([self.path], self.frozen.files.__getitem__, self._find)

    def fingerprint(self, files: Files | None = None) -> str:
        return (
            repr((self.label, self.macros)) + "line info" * self.line_info + "\0".join((files or self.read()).values())
        )

    def usable_cuda_majors(self) -> tuple[int, ...]:
        return (installed_cuda_major(),)

    def build(self, arch: str, files: Files | None = None) -> Cubin:
        options = [
            f"--gpu-architecture={_nearest_known(arch)}",
            "--std=c++20",
            "--device-int128",
            # Without this, NVRTC 13.0 takes a lambda with an `auto` parameter for host code, and refuses it.
            "--device-as-default-execution-space",
            "--ptxas-options=-v",
            *(["--generate-line-info"] if self.line_info else []),
            *(f"--include-path={folder}" for folder in self._include_folders()),
            *(f"--define-macro={macro}={value}" for macro, value in self.macros),
        ]
        texts = {path: self.with_includes_at(text, path) for path, text in (files or self.read()).items()}
        code, log = _compile(texts, options)
        if code is None:
            raise CompileError(f"{self.label} {dict(self.macros)} did not compile for {arch}: {log}")
        report = re.search(rf"for {self.label}\n.*?(\d+) bytes spill stores.*?Used (\d+) reg", log, re.S)
        spill_bytes, registers = map(int, report.groups()) if report else (None, None)
        return Cubin(self.label, code, registers=registers, spill_bytes=spill_bytes)

    def with_includes_at(self, text: str, path: Path, copies: Mapping[Path, Path] | None = None) -> str:
        """The text of one of the files, with each header included by its full path, or by that of its copy.

        NVRTC takes a header from memory, and not from the disk, only if it is included by the name given to it.
        """

        def full(include: re.Match[str]) -> str:
            header = self._find(include[1], path)
            return f'#include "{copies[header] if copies else header}"' if header else include[0]

        return _INCLUDE.sub(full, text)

    def _include_folders(self) -> tuple[Path, ...]:
        return self.path.parent, INCLUDE_DIR

    def _find(self, name: str, including_file: Path) -> Path | None:
        places = header_places(name, including_file, self.path.parent)
        if self.frozen is None:
            return next((place.resolve() for place in places if place.is_file()), None)
        return next((place for place in places if place in self.frozen.files), None)


def header_places(name: str, including_file: Path, kernel_folder: Path) -> Iterable[Path]:
    """Where an included name is looked for, in order."""
    return (Path(os.path.normpath(folder / name)) for folder in (including_file.parent, kernel_folder, INCLUDE_DIR))


def with_headers(paths: Iterable[Path], read: Callable[[Path], str], find: Callable[[str, Path], Path | None]) -> Files:
    """These files and all that they include. `find` takes an included name and the file that includes it."""
    files: Files = {}
    pending = list(paths)
    while pending:
        path = pending.pop()
        if path not in files:
            files[path] = read(path)
            pending += filter(None, (find(name, path) for name in _INCLUDE.findall(files[path])))
    return files


def version() -> str:
    """The version of the NVRTC library, such as 12.6."""
    _, major, minor = _library().nvrtcVersion()
    return f"{major}.{minor}"


def _library() -> Any:
    """The bindings are imported here, so that a process whose kernels are all cached never loads the compiler."""
    from cuda.bindings import nvrtc

    try:
        nvrtc.nvrtcVersion()
    except RuntimeError as error:
        raise CompileError(
            f"the NVRTC library of CUDA {installed_cuda_major()} cannot be loaded ({error}). A CUDA build of torch "
            "brings it; `topklab info` says what to install beside a CPU build"
        ) from error
    return nvrtc


def _nearest_known(arch: str) -> str:
    """A GPU may be newer than the compiler. It also runs code for an earlier minor version of its architecture."""
    named = re.fullmatch(r"sm_(\d+)", arch)
    _, known = _library().nvrtcGetSupportedArchs()
    if not named or int(named[1]) in known:
        return arch
    wanted = int(named[1])
    runnable = [each for each in known if each // 10 == wanted // 10 and each < wanted and each not in _EMBEDDED_ARCHS]
    if not runnable:
        raise CompileError(f"NVRTC {version()} cannot compile for {arch}; install a torch built for a newer CUDA")
    return f"sm_{max(runnable)}"


def _compile(files: Files, options: list[str]) -> tuple[bytes | None, str]:
    """The cubin of the first file, or None if it has errors, and the compiler's log."""
    nvrtc = _library()
    name, *header_names = (bytes(path) for path in files)
    text, *headers = (text.encode() for text in files.values())
    _, program = nvrtc.nvrtcCreateProgram(text, name, len(headers), headers, header_names)
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, log)
        report = log.rstrip(b"\0").decode(errors="replace")
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            return None, report or status.name
        code = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, code)
        return bytes(code), report
    finally:
        nvrtc.nvrtcDestroyProgram(program)
