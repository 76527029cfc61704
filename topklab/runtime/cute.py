"""The CuTe DSL to cubin. Only building needs the DSL, so a host without it runs from a cache filled elsewhere."""

import functools
import importlib
import shlex
import tempfile
from dataclasses import dataclass
from pathlib import Path

from topklab.core.errors import CompileError, MissingExtraError, require
from topklab.runtime.cache import cache_dir
from topklab.runtime.cubin import Cubin

_ROOT = Path(__file__).parents[2]
_REGISTERS, _FRAME_BYTES = 0x2F, 0x11  # EIATTR_REGCOUNT, EIATTR_FRAME_SIZE


@dataclass(frozen=True)
class CuteSource:
    """A module with one kernel, and the constants that specialise it.

    The module's `compile_arguments(**constants)` gives the arguments of `cute.compile`. It imports only the DSL and the
    modules beside it. All of the kernel's shared memory is dynamic, and sized by its launch.
    """

    module: str
    constants: tuple[tuple[str, int], ...]

    @classmethod
    def of(cls, module: str, **constants: int) -> "CuteSource":
        return cls(module, tuple(sorted((name, int(value)) for name, value in constants.items())))

    @property
    def label(self) -> str:
        return "cute_" + self.module.rpartition(".")[2]

    def fingerprint(self) -> str:
        return repr((self.module, self.constants)) + _text_of(_ROOT.joinpath(*self.module.split(".")).parent)

    def build(self, arch: str) -> Cubin:
        try:
            cute = require("cutlass.cute", "cute")
        except MissingExtraError as error:
            raise MissingExtraError(
                f"{self.label} for {arch} is not in the kernel cache {cache_dir()}. "
                f"Run `topklab compile --arch {arch}` on a machine with the CuTe DSL, and copy its cache here. "
                f"Or compile on this one: {error}"
            ) from error
        arguments = importlib.import_module(self.module).compile_arguments(**dict(self.constants))
        with tempfile.TemporaryDirectory() as folder:
            try:
                built = cute.compile(
                    *arguments, options=f"--gpu-arch {arch} --keep-cubin --dump-dir {shlex.quote(folder)}"
                )
            except Exception as error:
                raise CompileError(
                    f"{self.label} {dict(self.constants)} did not compile for {arch}: {error}"
                ) from error
            (name,) = built.kernel_info
            code = bytes(built.__cubin__)
        return Cubin(name, code, registers=_attribute(code, _REGISTERS), spill_bytes=_attribute(code, _FRAME_BYTES))


def _attribute(code: bytes, tag: int) -> int | None:
    """The DSL keeps the assembler's report to itself, but the cubin's .nv.info section has the same numbers."""
    at = code.find(bytes((4, tag, 8, 0)))  # a record of 8 bytes: the kernel's symbol, then the value
    return None if at < 0 else int.from_bytes(code[at + 8 : at + 12], "little")


@functools.cache
def _text_of(folder: Path) -> str:
    return "".join(path.read_text("utf-8") for path in sorted(folder.glob("*.py")))
