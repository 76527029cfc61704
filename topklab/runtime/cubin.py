"""A compiled kernel, and what can be compiled into one."""

from dataclasses import dataclass, field
from typing import Protocol


@dataclass(frozen=True)
class Cubin:
    name: str  # of the kernel's symbol
    code: bytes = field(repr=False)
    shared_bytes: int = 0  # dynamic shared memory that the compiler laid out; a launch adds its own to this
    registers: int | None = None
    spill_bytes: int | None = None


class Source(Protocol):
    """One kernel with all its constants chosen."""

    def __hash__(self) -> int: ...

    @property
    def label(self) -> str:
        """A short name for file names and messages."""

    def fingerprint(self) -> str:
        """Text that changes whenever the compiled code would. Computing it needs no compiler."""

    def build(self, arch: str) -> Cubin:
        """Compile for an architecture such as sm_90. Needs no GPU."""
