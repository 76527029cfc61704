"""Launching Triton kernels. Triton compiles them as they run, and is itself imported on first use."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from topklab.core.errors import CompileError, require
from topklab.runtime.frozen import FrozenFiles


@dataclass(frozen=True)
class TritonLaunch:
    """The function of a `PythonStage`. `launch` gets the module that holds the kernels, then the call's tensors."""

    module: str
    launch: Callable[..., object]
    frozen: FrozenFiles | None = None  # A fork's files, which take the place of the installed module.

    def __call__(self, *tensors: Any) -> None:
        if self.frozen is None:
            self.launch(require(self.module, "triton"), *tensors)
            return
        triton = require("triton", "triton")
        try:
            kernels = self.frozen.module(self.module)
            _key_by_all_files(kernels, self.frozen.digest)
        except Exception as error:
            raise CompileError(self.frozen.located(error)) from error
        try:
            self.launch(kernels, *tensors)
        except triton.CompilationError as error:
            raise CompileError(_located(error, self.frozen)) from error
        except triton.InterpreterError as error:
            raise CompileError(self.frozen.located(error)) from error


@functools.cache
def _key_by_all_files(kernels: ModuleType, digest: str) -> None:
    """Triton's cache key misses a constant that is read as `tiles.NAME`, so an edit of one would run the old code."""
    for function in vars(kernels).values():
        if isinstance(function, require("triton", "triton").JITFunction) and function.__module__ == kernels.__name__:
            function.hash = function.cache_key + digest


def _located(error: Any, frozen: FrozenFiles) -> str:
    """Triton counts lines from the start of a function, and names no file. Each cause lies one call further in."""
    message = str(error)
    while error is not None:
        function, line = getattr(error, "src", None), getattr(getattr(error, "node", None), "lineno", None)
        for path, text in frozen.texts:
            if function and line and function.strip() in text:
                lines_before = text.partition(function.strip())[0].count("\n")
                message = f"{path}({lines_before + line}): {error}"
        error = error.__cause__
    return message
