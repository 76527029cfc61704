"""Finds the studies' notebooks, gives them their parameters, and runs them through papermill."""

import itertools
import math
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError

from topklab.core.files import replacing
from topklab.lab.assets import NOTEBOOKS
from topklab.lab.report.grid import Grid

_MAX_RUNS = 200  # of one study in a grid: each starts a kernel, and adds its charts to the one page
# The studies that answer a question come before the notebooks that teach, so that the first screen has all answers.
_READING_ORDER = ("speed", "datacenter", "soundness", "landscape", "heuristics", "anatomy", "tour")


@dataclass(frozen=True)
class Study:
    """A notebook with a cell that is tagged `parameters`."""

    name: str
    path: Path

    def defaults(self) -> dict[str, Any]:
        """The names and values that the parameters cell sets."""
        cells = nbformat.read(self.path, as_version=4).cells
        found: dict[str, Any] = {}
        exec(next(cell.source for cell in cells if "parameters" in cell.metadata.get("tags", ())), {}, found)
        return found

    def small(self) -> dict[str, Any]:
        """Parameters with which it runs in seconds."""
        return dict(nbformat.read(self.path, as_version=4).metadata.get("topklab", {}).get("small", {}))


@dataclass(frozen=True)
class Job:
    """One run of a study. In a grid its name has a number, such as speed-2."""

    name: str
    study: Study
    parameters: dict[str, Any]


@dataclass(frozen=True)
class Outcome:
    name: str
    notebook: nbformat.NotebookNode  # executed, as far as it got
    error: str | None
    settings: str = ""  # the parameters that were given, for a reader


def select(names: Sequence[str]) -> list[Study]:
    """These studies, or with no name all."""
    paths = sorted(
        NOTEBOOKS.glob("[!.]*.ipynb"), key=lambda path: ((*_READING_ORDER, path.stem).index(path.stem), path)
    )
    known = {path.stem: Study(path.stem, path) for path in paths}
    for name in names:
        if name not in known:
            raise ValueError(f"unknown study {name!r}; the studies are {', '.join(known)}")
    return [known[name] for name in dict.fromkeys(names or known)]


def assign(studies: Sequence[Study], given: Mapping[str, str]) -> dict[Study, dict[str, Any]]:
    """For each study, those of the given parameters that it has, in the types of their defaults.

    A parameter that no study has is an error here, since papermill would only warn and run on.
    """
    defaults = {study: study.defaults() for study in studies}
    known = dict.fromkeys(name for own in defaults.values() for name in own)
    for name in given:
        if name not in known:
            raise ValueError(f"unknown parameter {name!r}; the parameters are {', '.join(known)}")
    return {
        study: {name: _parse_like(own[name], name, text) for name, text in given.items() if name in own}
        for study, own in defaults.items()
    }


def jobs(names: Sequence[str], given: Mapping[str, str], grid: Grid) -> list[Job]:
    """The named studies, else the grid's, else all: one job for each combination in the grid. `given` overrides it."""
    axes = {}
    for study in select([*grid]) if grid else ():
        own = grid[study.name]
        axes[study] = {name: [assign([study], {name: text})[study][name] for text in own[name]] for name in own}
    found = []
    for study, fixed in assign(select(names or [*grid]), given).items():
        choices = axes.get(study, {}) | {name: [value] for name, value in fixed.items()}
        count = math.prod(map(len, choices.values()))
        if count > _MAX_RUNS:
            raise ValueError(f"the grid makes {count} runs of {study.name}, and the limit is {_MAX_RUNS}")
        for number, values in enumerate(itertools.product(*choices.values()), 1):
            name = f"{study.name}-{number}" if count > 1 else study.name
            found.append(Job(name, study, dict(zip(choices, values, strict=True))))
    return found


def run(job: Job, folder: Path) -> Outcome:
    """Execute it into the folder, which also gets the samples of a live measurement."""
    saved = {"save_to": str(folder / f"{job.name}.parquet")} if "save_to" in job.study.defaults() else {}
    outcome = execute(job.study, saved | job.parameters, folder / f"{job.name}.ipynb")
    return Outcome(job.name, outcome.notebook, outcome.error, settings_of(job))


def settings_of(job: Job) -> str:
    return ", ".join(f"{name} = {value!r}" for name, value in job.parameters.items())


def execute(study: Study, parameters: dict[str, Any], path: Path, show_progress: bool = True) -> Outcome:
    """Run the notebook into `path`, in the current folder and with this Python. A failing cell is not raised."""
    error = None
    # papermill rewrites its output after every cell. That draft and the kernel's files stay out of the user's folder,
    # where a process that is killed outright would leave them behind.
    with tempfile.TemporaryDirectory(prefix="topklab-") as scratch:
        draft = Path(scratch) / "draft.ipynb"
        try:
            papermill.execute_notebook(
                _escape_braces(study.path),
                _escape_braces(draft),
                parameters,
                progress_bar={"desc": study.name, "leave": False, "disable": None} if show_progress else False,
                kernel_manager_class=_own_python(Path(scratch)),
                extra_arguments=["--IPKernelApp.log_level=CRITICAL"],  # it may log its own shutdown as an error
            )
        except papermill.PapermillExecutionError as failure:
            error = f"{failure.ename}: {failure.evalue}"
        except DeadKernelError:
            error = "Its Python process died, or was interrupted."
        notebook = nbformat.read(draft, as_version=4)
    with replacing(path) as finished:
        nbformat.write(notebook, finished)
    return Outcome(study.name, notebook, error)


def _own_python(folder: Path) -> type[AsyncKernelManager]:
    """A manager that starts this very Python, and talks to it through files in the folder, without opening a port.

    It ignores installed kernels, since the user's `python3` may be another environment, without topklab.
    """

    class OwnPython(AsyncKernelManager):
        def __init__(self, **options: Any) -> None:
            super().__init__(
                kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),
                transport="ipc",
                ip=str(folder / "socket"),
                connection_file=str(folder / "kernel.json"),
                **options,
            )

    return OwnPython


def _parse_like(default: Any, name: str, text: str) -> Any:
    """The text as a value of the default's type."""
    kind = type(default)
    try:
        return {"true": True, "false": False}[text.lower()] if kind is bool else kind(text)
    except (KeyError, ValueError):
        raise ValueError(f"parameter {name!r} takes a value like {default!r}, not {text!r}") from None


def _escape_braces(path: Path) -> str:
    """The path with its braces doubled, since papermill would read them as fields to fill in."""
    return str(path.resolve()).replace("{", "{{").replace("}", "}}")
