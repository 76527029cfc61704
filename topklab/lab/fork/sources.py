"""Which files make up a variant's device source, and reading a fork's copies of them."""

import ast
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import torch

from topklab import kernels
from topklab.calls.pieces import dense_problem
from topklab.core.device import H100
from topklab.core.errors import CompileError
from topklab.dispatch.choice import checked_plan
from topklab.kernels.variant import Variant
from topklab.runtime.cubin import Files
from topklab.runtime.cute import CuteSource
from topklab.runtime.frozen import FrozenFiles
from topklab.runtime.nvrtc import INCLUDE_DIR, CudaSource, header_places, with_headers
from topklab.runtime.program import Kernel
from topklab.runtime.triton import TritonLaunch

Language = Literal["CUDA C++", "Triton", "CuTe DSL"]

_KERNELS_FOLDER = Path(kernels.__file__).parent
_SAMPLE_SHAPE, _SAMPLE_K = (4, 256), 4  # Every variant takes this problem.


def installed_source(variant: Variant) -> tuple[Language, dict[str, str]]:
    """A variant's language, and the text of each of its files by the name that it has in a fork."""
    problem = dense_problem(torch.empty(_SAMPLE_SHAPE, dtype=variant.dtypes[0], device="meta"), _SAMPLE_K)
    stage = variant.program(problem, checked_plan(variant, problem, H100), False).stages[0]
    work = stage.source if isinstance(stage, Kernel) else stage.function
    if isinstance(work, CudaSource):
        # Another plan may launch any of the folder's other kernels.
        folder = work.path.parent
        files = _cuda_files(folder)
        roots = {path: folder if path.is_relative_to(folder) else INCLUDE_DIR for path in files}
        return "CUDA C++", {path.relative_to(roots[path]).as_posix(): text for path, text in files.items()}
    if isinstance(work, CuteSource):
        return "CuTe DSL", _with_imported_modules(work.module)
    if isinstance(work, TritonLaunch):
        return "Triton", _with_imported_modules(work.module)
    raise ValueError(f"variant {variant.name!r} is a registered function, so it has no device source to fork")


def freeze(folder: Path, language: Language) -> FrozenFiles:
    """What a fork's kernels would be compiled from now.

    The files are always read. Their sizes and times would miss an edit of the same length within one tick of the clock.
    """
    is_cuda = language == "CUDA C++"
    files = _cuda_files(folder) if is_cuda else {path: read_source(path) for path in _visible(folder, "*.py")}
    return FrozenFiles(folder, tuple(sorted(files.items())))


def read_source(path: Path) -> str:
    """The text without a byte order mark, and with every line ending as a newline."""
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise CompileError(f"{path}({line}): the file is not UTF-8 text; save it with that encoding") from None


def _visible(folder: Path, pattern: str) -> list[Path]:
    """Editors keep their locks and drafts under names that begin with a dot."""
    return [path for path in folder.glob(pattern) if not path.name.startswith(".")]


def _cuda_files(folder: Path) -> Files:
    def find(name: str, including_file: Path) -> Path | None:
        return next((place for place in header_places(name, including_file, folder) if place.is_file()), None)

    return with_headers(_visible(folder, "*.cu"), read_source, find)


def _with_imported_modules(module: str) -> dict[str, str]:
    """A module of kernels, and those under topklab.kernels that it imports. Nothing is run, so no DSL is needed."""
    texts: dict[str, str] = {}
    pending = [module]
    while pending:
        parts = pending.pop().removeprefix(f"{kernels.__name__}.").split(".")
        path = _KERNELS_FOLDER.joinpath(*parts).with_suffix(".py")
        if path.name not in texts and path.is_file():
            texts[path.name] = read_source(path)
            pending += (name for name in _imported_names(texts[path.name]) if name.startswith(f"{kernels.__name__}."))
    return texts


def _imported_names(text: str) -> Iterator[str]:
    """For `from a import b`, both a and a.b, since either may be the module."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.ImportFrom) and node.module:
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
