"""The studies: parameterized notebooks, and running one through papermill."""

import tempfile
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager

from topklab.core.files import replacing
from topklab.lab.assets import NOTEBOOKS


@dataclass(frozen=True)
class Study:
    name: str
    path: Path

    def defaults(self) -> dict[str, Any]:
        """The parameters cell."""
        cells = nbformat.read(self.path, as_version=4).cells
        found: dict[str, Any] = {}
        exec(next(cell.source for cell in cells if "parameters" in cell.metadata.get("tags", ())), {}, found)
        return found


@dataclass(frozen=True)
class Outcome:
    name: str
    notebook: nbformat.NotebookNode  # executed, as far as it got
    error: str | None


def select(names: Sequence[str]) -> list[Study]:
    """These studies, or with no name all."""
    known = {path.stem: Study(path.stem, path) for path in sorted(NOTEBOOKS.glob("*.ipynb"))}
    for name in names:
        if name not in known:
            raise ValueError(f"unknown study {name!r}; the studies are {', '.join(known)}")
    return [known[name] for name in dict.fromkeys(names or known)]


def assign(studies: Sequence[Study], given: Mapping[str, str]) -> dict[Study, dict[str, Any]]:
    """Each study gets the parameters that it has, in the types of their defaults. papermill would only warn."""
    defaults = {study: study.defaults() for study in studies}
    known = dict.fromkeys(name for own in defaults.values() for name in own)
    for name in given:
        if name not in known:
            raise ValueError(f"unknown parameter {name!r}; the parameters are {', '.join(known)}")
    return {
        study: {name: _like(own[name], name, text) for name, text in given.items() if name in own}
        for study, own in defaults.items()
    }


def execute(study: Study, parameters: dict[str, Any], path: Path, show_progress: bool = True) -> Outcome:
    """Run the notebook into `path`, in the current folder and with this Python. A failing cell is not raised."""
    error = None
    with replacing(path) as draft:
        try:
            papermill.execute_notebook(
                _unformatted(study.path),
                _unformatted(draft),
                parameters,
                progress_bar={"desc": study.name, "leave": False, "disable": None} if show_progress else False,
                kernel_manager_class=_OwnPython,
                extra_arguments=["--IPKernelApp.log_level=CRITICAL"],  # it may log its own shutdown as an error
            )
        except papermill.PapermillExecutionError as failure:
            error = f"{failure.ename}: {failure.evalue}"
        notebook = nbformat.read(draft, as_version=4)
    return Outcome(study.name, notebook, error)


class _OwnPython(AsyncKernelManager):
    """Ignores installed kernels: the user's `python3` may be another environment, without topklab."""

    def __init__(self, **options: Any) -> None:
        sockets = str(Path(tempfile.gettempdir()) / f"topklab-{uuid.uuid4().hex}")  # no port is opened
        super().__init__(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), transport="ipc", ip=sockets, **options)


def _like(default: Any, name: str, text: str) -> Any:
    kind = type(default)
    try:
        return {"true": True, "false": False}[text.lower()] if kind is bool else kind(text)
    except (KeyError, ValueError):
        raise ValueError(f"parameter {name!r} takes a value like {default!r}, not {text!r}") from None


def _unformatted(path: Path) -> str:
    """papermill reads braces in a path as fields to fill in."""
    return str(path.resolve()).replace("{", "{{").replace("}", "}}")
