"""The errors that topklab raises where torch has no counterpart."""

import importlib
from types import ModuleType


class UnsupportedError(NotImplementedError):
    """A named variant, or a plan given by the caller, cannot take this input."""


class CompileError(RuntimeError):
    """A kernel could not be built."""

    def _render_traceback_(self) -> list[str]:
        """What IPython shows. topklab's own frames would push the user's file and line off the screen."""
        return [f"CompileError: {self}"]


class LaunchError(RuntimeError):
    """The driver refused to start a kernel."""


class TraceTooLargeError(ValueError):
    """The steps of a call would take too much memory, or too long to record."""


class MissingExtraError(ImportError):
    """An optional package is not installed."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional package, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"this needs {error.name}, which is not installed: run `pip install '.[{extra}]'` in a topklab checkout"
        ) from error
