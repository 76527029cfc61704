"""Finds the studies' notebooks, gives them their parameters, and runs them through papermill."""

import itertools
import math
import re
import tempfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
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
from topklab.lab.report.notebook_files import is_path, read_notebook
from topklab.lab.report.parameters import defaults_of, inject, parse_like

_PAGE_ANCHORS = ("index", "contents")  # A study's name is its anchor, and the page itself uses these.
_MAX_RUNS = 200  # of one study in a grid: each starts a kernel, and adds its charts to the one page
# The studies that answer a question come before the notebooks that teach, so that the first screen has all answers.
_STUDIES = ("speed", "datacenter", "soundness", "landscape", "sampling", "heuristics")
_READING_ORDER = (*_STUDIES, "tour", "anatomy", "experiment", "ladder")


@dataclass(frozen=True)
class Study:
    """A notebook: one of topklab's, or a user's. Its name is unique in a report, and suits a file and an anchor."""

    name: str = field(compare=False)
    path: Path
    given_as: str = field(default="", compare=False)  # the path as the user wrote it; empty for one of topklab's

    def defaults(self) -> dict[str, Any]:
        """The names and values that the cell tagged `parameters` sets."""
        try:
            return defaults_of(read_notebook(self.path))
        except SyntaxError as error:
            where = f"line {error.lineno} of the parameters cell of {self.given_as or self.name}"
            raise ValueError(f"{where} is not valid Python: {error.msg}") from None

    def small(self) -> dict[str, Any]:
        """Parameters with which it runs in seconds."""
        return dict(read_notebook(self.path).metadata.get("topklab", {}).get("small", {}))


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
    source: str = ""  # the path of a user's notebook, as they wrote it


def select(words: Sequence[str]) -> list[Study]:
    """The studies that the words stand for: the name of one of ours, `all` of ours, or the path of a user's notebook.

    With no word, all of ours.
    """
    paths = sorted(
        NOTEBOOKS.glob("[!.]*.ipynb"), key=lambda path: ((*_READING_ORDER, path.stem).index(path.stem), path)
    )
    ours = {path.stem: Study(path.stem, path.resolve()) for path in paths}
    chosen: list[Study] = []
    for word in words or ["all"]:
        if is_path(word):
            chosen.append(_users_study(word))
        elif word == "all":
            chosen += ours.values()
        elif word in ours:
            chosen.append(ours[word])
        else:
            raise ValueError(
                f"unknown study {word!r}; the studies are {', '.join(ours)}. "
                f"For a notebook of your own give its path, such as {Path(word).stem}.ipynb"
            )
    return _with_distinct_names(list(dict.fromkeys(chosen)))


def _users_study(word: str) -> Study:
    path = Path(word).expanduser()
    if path.is_dir():
        raise ValueError(f"{word} is a folder; name its notebooks, as with {path / '*.ipynb'}")
    if not path.is_file():
        raise FileNotFoundError(f"there is no notebook {path.absolute()}")
    return Study(_as_name(path.stem), path.resolve(), word)


def _as_name(text: str) -> str:
    return "-".join(re.findall(r"\w+", text)) or "notebook"


def _with_distinct_names(studies: Sequence[Study]) -> list[Study]:
    """Ours keep their names. A user's notebook that shares its name gets that of its folder in front."""
    wanted = [*_PAGE_ANCHORS, *(study.name.casefold() for study in studies)]
    taken = [study.name for study in studies if not study.given_as]
    named = []
    for study in studies:
        if study.given_as:
            is_shared = wanted.count(study.name.casefold()) > 1
            name = _as_name(f"{study.path.parent.name} {study.name}") if is_shared else study.name
            study = replace(study, name=_unused(name, taken))
            taken.append(study.name)
        named.append(study)
    return named


def _unused(name: str, taken: Iterable[str]) -> str:
    """The name, with a number after it if it is taken. Case is ignored, as some file systems ignore it."""
    folded = {each.casefold() for each in taken}
    numbered = (f"{name}_{number}" for number in itertools.count(2))
    return next(each for each in itertools.chain([name], numbered) if each.casefold() not in folded)


def assign(studies: Sequence[Study], given: Mapping[str, str]) -> dict[Study, dict[str, Any]]:
    """For each study, those of the given parameters that it has, in the types of their defaults.

    A parameter that no study has is an error here, since papermill would only warn and run on.
    """
    defaults = {study: study.defaults() for study in studies}
    known = dict.fromkeys(name for own in defaults.values() for name in own)
    for name in given:
        if not known:
            raise ValueError(
                f"cannot set {name!r}: {studies[0].given_as or studies[0].name} has no parameters. Assign them in one "
                "cell, and give it the tag `parameters` in JupyterLab's property inspector"
            )
        if name not in known:
            raise ValueError(f"unknown parameter {name!r}; the parameters are {', '.join(known)}")
    return {
        study: {name: parse_like(own[name], name, text) for name, text in given.items() if name in own}
        for study, own in defaults.items()
    }


def jobs(names: Sequence[str], given: Mapping[str, str], grid: Grid) -> list[Job]:
    """The named studies, else the grid's, else all: one job for each combination in the grid. `given` overrides it."""
    studies = select(names or [*grid])
    axes = _axes(grid, studies)
    found: list[Job] = []
    for study, fixed in assign(studies, given).items():
        choices = axes.get(study, {}) | {name: [value] for name, value in fixed.items()}
        count = math.prod(map(len, choices.values()))
        if count > _MAX_RUNS:
            raise ValueError(f"the grid makes {count} runs of {study.name}, and the limit is {_MAX_RUNS}")
        for number, values in enumerate(itertools.product(*choices.values()), 1):
            taken = [each.name for each in studies] + [job.name for job in found]
            name = _unused(f"{study.name}-{number}", taken) if count > 1 else study.name
            found.append(Job(name, study, dict(zip(choices, values, strict=True))))
    return found


def _axes(grid: Grid, chosen: Sequence[Study]) -> dict[Study, dict[str, list[Any]]]:
    """The grid's values in their parameters' types. A key is a word as for `select`, or a chosen study's name."""
    by_name = {study.name: study for study in chosen}
    axes = {}
    for key, own in grid.items():
        for study in [by_name[key]] if key in by_name else select([key]):
            if study in axes:
                raise ValueError(f"the grid names {study.name} twice, the second time as {key}")
            axes[study] = {name: [assign([study], {name: text})[study][name] for text in own[name]] for name in own}
    return axes


def refuse_to_overwrite(jobs: Collection[Job], folder: Path) -> None:
    """Raise if a notebook that the report writes would take the place of one that it runs."""
    written = {(folder / f"{job.name}.ipynb").resolve() for job in jobs}
    for job in jobs:
        if job.study.path in written:
            raise ValueError(f"the report would overwrite {job.study.path}; choose another folder with --out")


def run(job: Job, folder: Path) -> Outcome:
    """Execute it into the folder, which also gets the samples of a live measurement."""
    # A user's notebook runs in its own folder, where a relative path would lead elsewhere.
    samples = (folder.resolve() if job.study.given_as else folder) / f"{job.name}.parquet"
    saved = {"save_to": str(samples)} if job.study.defaults().get("save_to") == "" else {}
    outcome = execute(job.study, saved | job.parameters, folder / f"{job.name}.ipynb")
    return Outcome(job.name, outcome.notebook, outcome.error, settings_of(job), job.study.given_as)


def settings_of(job: Job) -> str:
    return ", ".join(f"{name} = {value!r}" for name, value in job.parameters.items())


def execute(study: Study, parameters: dict[str, Any], path: Path, show_progress: bool = True) -> Outcome:
    """Run the notebook into `path`, with this Python. A failing cell is not raised.

    A user's notebook runs in its own folder, as in JupyterLab, so that it finds the modules, forks and files beside it.
    Ours run in the current folder.
    """
    error = None
    notebook = read_notebook(study.path)
    inject(notebook, parameters)
    # papermill rewrites its output after every cell. That draft and the kernel's files stay out of the user's folder,
    # where a process that is killed outright would leave them behind.
    with tempfile.TemporaryDirectory(prefix="topklab-") as scratch:
        draft = Path(scratch) / "draft.ipynb"
        nbformat.write(notebook, draft)
        try:
            papermill.execute_notebook(
                _escape_braces(draft),
                _escape_braces(draft),
                cwd=study.path.parent if study.given_as else None,
                progress_bar={"desc": study.name, "leave": False, "disable": None} if show_progress else False,
                kernel_manager_class=_own_python(Path(scratch)),
                extra_arguments=["--IPKernelApp.log_level=CRITICAL"],  # it may log its own shutdown as an error
            )
        except papermill.PapermillExecutionError as failure:
            error = f"{failure.ename}: {failure.evalue} (in cell [{failure.exec_count}] of {path.name})"
        except DeadKernelError:
            error = "Its Python process died, or was interrupted."
        notebook = nbformat.read(draft, as_version=4)
    notebook.metadata.papermill.update(input_path=str(study.path), output_path=str(path), parameters=parameters)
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


def _escape_braces(path: Path) -> str:
    """The path with its braces doubled, since papermill would read them as fields to fill in."""
    return str(path.resolve()).replace("{", "{{").replace("}", "}}")
