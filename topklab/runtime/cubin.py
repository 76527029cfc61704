"""A compiled kernel, and what can be compiled into one."""

import re
import struct
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

OLDEST_CUDA_MAJOR = 12
_REGISTERS, _FRAME_BYTES = 0x2F, 0x11  # EIATTR_REGCOUNT, EIATTR_FRAME_SIZE

# The text of a kernel's source files, read at one moment.
Files = dict[Path, str]


@dataclass(frozen=True)
class Cubin:
    name: str  # of the kernel's symbol
    code: bytes = field(repr=False)
    shared_bytes: int = 0  # dynamic shared memory that the compiler laid out; a launch adds its own to this
    registers: int | None = None
    spill_bytes: int | None = None

    @property
    def cuda_major(self) -> int:
        """The major version of the toolkit that built it. The driver of an earlier version cannot load it."""
        note = re.search(rb"Cuda compilation tools, release (\d+)\.", self.code)
        return int(note[1]) if note else OLDEST_CUDA_MAJOR  # CUDA 12 leaves no such note for most architectures.


def recorded_usage(code: bytes) -> tuple[int | None, int | None]:
    """The registers and the bytes of stack of a cubin's one kernel, for compilers that keep ptxas's report."""

    def attribute(tag: int) -> int | None:
        at = code.find(bytes((4, tag, 8, 0)))  # a record of .nv.info with 8 bytes: the kernel's symbol, then the value
        return None if at < 0 else int.from_bytes(code[at + 8 : at + 12], "little")

    return attribute(_REGISTERS), attribute(_FRAME_BYTES)


def section_span(code: bytes, name: str) -> range:
    """Where an ELF section of a cubin lies. It is empty if there is none. One of shared memory has only a length."""
    table, header_bytes, count, names_section = struct.unpack_from("<40xQ10xHHH", code)
    headers = [struct.unpack_from("<I20xQQ", code, table + i * header_bytes) for i in range(count)]
    names = headers[names_section][1]
    for name_offset, offset, size in headers:
        if code.startswith(f"{name}\0".encode(), names + name_offset):
            return range(offset, offset + size)
    return range(0)


def installed_cuda_major() -> int:
    """12 or 13. torch brings the cuda-bindings of its own CUDA version, and they load that version's NVRTC."""
    import cuda.bindings

    return int(cuda.bindings.__version__.partition(".")[0])


def extra_for_installed_cuda(extra: str) -> str:
    """The form of an extra such as cupy, whose package is built for one major version of CUDA, that suits this host."""
    return f"{extra}-cu12" if installed_cuda_major() == 12 else extra


class Source(Protocol):
    """One kernel with all its constants chosen.

    The cache calls `read` once, and gives the same files to `fingerprint` and to `build`. If each read the disk for
    itself, an edit in between would store the new code under the old text's key.
    """

    def __hash__(self) -> int: ...

    @property
    def label(self) -> str:
        """A short name for file names and messages."""

    def read(self) -> Files:
        """The files that the kernel is compiled from, as they are now."""

    def fingerprint(self, files: Files) -> str:
        """Text that changes whenever the compiled code would. Computing it needs no compiler."""

    def build(self, arch: str, files: Files) -> Cubin:
        """Compile for an architecture such as sm_90. Needs no GPU."""

    def usable_cuda_majors(self) -> tuple[int, ...]:
        """The CUDA versions whose cached builds this host takes, the preferred one first."""
