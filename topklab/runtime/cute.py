"""The CuTe DSL to cubin. Only building needs the DSL, so a host without it runs from a cache filled elsewhere."""

import importlib
import linecache
import shlex
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from topklab.core.errors import CompileError, MissingExtraError, require
from topklab.runtime.cache import cache_dir
from topklab.runtime.cubin import OLDEST_CUDA_MAJOR, Cubin, Files, installed_cuda_major, recorded_usage
from topklab.runtime.frozen import FrozenFiles

_ROOT = Path(__file__).parents[2]

# By package, the text that its modules had when they were imported for a build.
_imported_files: dict[str, Files] = {}


@dataclass(frozen=True)
class CuteSource:
    """A module with one kernel, and the constants that specialise it.

    The module's `compile_arguments(**constants)` gives the arguments of `cute.compile`. It imports only the DSL and the
    modules beside it. All of the kernel's shared memory is dynamic, and sized by its launch.
    """

    module: str
    constants: tuple[tuple[str, int], ...]
    frozen: FrozenFiles | None = None  # A fork's files, which take the place of the modules with their names.
    line_info: bool = False  # Whether the cubin says which source line each instruction came from.

    @classmethod
    def of(cls, module: str, **constants: int) -> "CuteSource":
        return cls(module, tuple(sorted((name, int(value)) for name, value in constants.items())))

    @property
    def label(self) -> str:
        return "cute_" + self.module.rpartition(".")[2]

    def read(self) -> Files:
        folder = _ROOT.joinpath(*self.module.split(".")).parent
        files = {path: path.read_text("utf-8") for path in sorted(folder.glob("*.py"))}
        if self.frozen is None:
            return files
        by_name = {path.name: (path, text) for path, text in (*files.items(), *self.frozen.texts)}
        return dict(by_name[name] for name in sorted(by_name))

    def fingerprint(self, files: Files) -> str:
        return repr((self.module, self.constants)) + "line info" * self.line_info + "".join(files.values())

    def usable_cuda_majors(self) -> tuple[int, ...]:
        """The DSL brings a toolkit of its own, which may be older than torch's. A newer driver loads its code too."""
        return tuple(range(installed_cuda_major(), OLDEST_CUDA_MAJOR - 1, -1))

    def build(self, arch: str, files: Files) -> Cubin:
        try:
            cute = require("cutlass.cute", "cute")
        except MissingExtraError as error:
            remedy = "`topklab.warmup` with this fork" if self.frozen else f"`topklab compile --arch {arch}`"
            raise MissingExtraError(
                f"{self.label} for {arch} is not in the kernel cache {cache_dir()}. "
                f"Run {remedy} on a machine with the CuTe DSL, and copy its cache here. "
                f"Or compile on this one: {error}"
            ) from error
        with tempfile.TemporaryDirectory() as folder:
            try:
                arguments = self._imported(files).compile_arguments(**dict(self.constants))
                options = f"--gpu-arch {arch} --keep-cubin --dump-dir {shlex.quote(folder)}"
                built = cute.compile(*arguments, options=options + " --generate-line-info" * self.line_info)
            except Exception as error:
                cause = self.frozen.located(error) if self.frozen else error
                raise CompileError(
                    f"{self.label} {dict(self.constants)} did not compile for {arch}: {cause}"
                ) from error
            (name,) = built.kernel_info
            code = bytes(built.__cubin__)
        if self.read() != files:  # The DSL reads the source from the disk for itself.
            raise CompileError(f"the source of {self.label} changed while it was being compiled; call again")
        registers, spill_bytes = recorded_usage(code)
        return Cubin(name, code, registers=registers, spill_bytes=spill_bytes)

    def _imported(self, files: Files) -> ModuleType:
        """The module as `files` has it. One that was imported before an edit would compile the old text."""
        if self.frozen:
            return self.frozen.module(self.module)
        package = self.module.rpartition(".")[0]
        if _imported_files.get(package) != files:
            for name in [name for name in sys.modules if name.startswith(f"{package}.")]:
                del sys.modules[name]
                vars(sys.modules[package]).pop(name.rpartition(".")[2], None)
            linecache.checkcache()
            _imported_files[package] = files
        return importlib.import_module(self.module)
