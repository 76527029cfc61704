"""Source files as they were at one moment. A fork's kernels are compiled from these, and never from the disk.

Sources are memoised by value, and frozen files are part of that value. So an edit makes a new source, and the text that
tells two sources apart is the very text that the compiler gets.
"""

import builtins
import functools
import hashlib
import linecache
import sys
import threading
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from topklab.runtime.cubin import Files

_KERNELS_PACKAGE = "topklab.kernels"
_importing = threading.RLock()


@dataclass(frozen=True)
class FrozenFiles:
    folder: Path
    texts: tuple[tuple[Path, str], ...] = field(repr=False)

    @functools.cached_property
    def files(self) -> Files:
        return dict(self.texts)

    @functools.cached_property
    def digest(self) -> str:
        """It differs between two folders with the same text, since messages and line tables name the files."""
        return hashlib.sha256(repr(self.texts).encode()).hexdigest()[:16]

    def module(self, name: str) -> ModuleType:
        """The folder's copy of a module such as topklab.kernels.tiles. Its imports get the folder's copies too."""
        with _importing:
            # Triton and the CuTe DSL read a function's source through linecache, which would otherwise go to the
            # disk. An entry without a time of change is never refreshed from there.
            linecache.cache.update(self._line_entries)
            return self._import(name.rpartition(".")[2])

    def located(self, error: BaseException) -> str:
        """An error's message, after the innermost file and line of the folder that it passed through."""
        chain = [error]
        while cause := chain[-1].__cause__:
            chain.append(cause)
        places = [
            (frame.filename, frame.lineno) for link in chain for frame in traceback.extract_tb(link.__traceback__)
        ]
        if isinstance(error, SyntaxError):
            places.append((error.filename or "", error.lineno))
        own = [f"{file}({line}): " for file, line in places if Path(file) in self.files]
        return f"{own[-1] if own else ''}{type(chain[-1]).__name__}: {chain[-1]}"

    @functools.cached_property
    def _line_entries(self) -> dict[str, Any]:
        return {str(path): (len(text), None, _lines_of(text), str(path)) for path, text in self.texts}

    def _import(self, stem: str) -> ModuleType:
        name = f"topklab_fork_{self.digest}_{stem}"
        if name in sys.modules:
            return sys.modules[name]
        path = self.folder / f"{stem}.py"
        if path not in self.files:
            raise FileNotFoundError(f"the fork has lost its file {path}")
        module = ModuleType(name)
        vars(module).update(__file__=str(path), __builtins__=vars(builtins) | {"__import__": self._import_statement})
        sys.modules[name] = module
        try:
            exec(compile(self.files[path], str(path), "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
        return module

    def _import_statement(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        """Python's `__import__`, for the folder's modules."""
        package, _, stem = name.rpartition(".")
        is_among_kernels = f"{name}.".startswith(f"{_KERNELS_PACKAGE}.")
        if self._has(stem) and (not package or (name.startswith(f"{_KERNELS_PACKAGE}.") and fromlist)):
            return self._import(stem)
        own = [stem for stem in fromlist or () if self._has(stem)]
        if not (own and (is_among_kernels or level)):
            return builtins.__import__(name, globals, locals, fromlist, level)
        # The statement is `from topklab.kernels import tiles` or `from . import tiles`.
        names = ModuleType(name)
        if not level:
            others = [stem for stem in fromlist if stem not in own]
            vars(names).update(vars(builtins.__import__(name, globals, locals, others or ["__name__"])))
        vars(names).update({stem: self._import(stem) for stem in own})
        return names

    def _has(self, stem: str) -> bool:
        return self.folder / f"{stem}.py" in self.files


def _lines_of(text: str) -> list[str]:
    """`str.splitlines` also breaks at a form feed, which Python's own line numbers do not count."""
    return [f"{line}\n" for line in text.removesuffix("\n").split("\n")]
