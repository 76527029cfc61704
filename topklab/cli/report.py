"""topklab report."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from topklab.cli.errors import explained
from topklab.core.errors import require
from topklab.core.files import remove_drafts

# typer has no repeated option of two values, so `-p NAME VALUE` is let through among the arguments.
CONTEXT_SETTINGS = {"ignore_unknown_options": True}


def report(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[STUDY]... [-p NAME VALUE]...",
            help="The studies to run, by default `all`, or the paths of your own notebooks; and their parameters.",
        ),
    ] = None,
    out: Annotated[Path, typer.Option(file_okay=False, help="The folder for the notebooks and index.html.")] = Path(
        "report"
    ),
    grid: Annotated[
        Path | None,
        typer.Option(dir_okay=False, help="A YAML file such as `speed: {run: [h100, h200]}`. Every combination runs."),
    ] = None,
    html: Annotated[
        bool, typer.Option(help="Without it only the notebooks are run, which needs no vl-convert.")
    ] = True,
) -> None:
    """Run the notebooks and write one offline HTML report: measured live with a GPU, from a recorded run without.

    Exits with 1 if a study failed; the others' results are kept.
    """
    with explained(), _exiting_on_sigterm():
        names, given = _split(words or [])
        notebooks = require("topklab.lab.report.notebooks", "report")
        page = require("topklab.lab.report.page", "report") if html else None
        axes = require("topklab.lab.report.grid", "report").read_grid(grid) if grid else {}
        jobs = notebooks.jobs(names, given, axes)
        notebooks.refuse_to_overwrite(jobs, out)
        remove_drafts(out, (".ipynb", ".parquet", ".html"))
        outcomes = []
        for number, job in enumerate(jobs, 1):
            typer.echo(f"[{number}/{len(jobs)}] {job.name} {notebooks.settings_of(job)}".strip(), err=True)
            outcomes.append(notebooks.run(job, out))
        if page:
            page.write_page(outcomes, out / "index.html")
    failed = [outcome for outcome in outcomes if outcome.error]
    for outcome in failed:
        typer.echo(f"error: the study {outcome.name} stopped. {outcome.error}", err=True)
    for outcome in outcomes:
        if not (outcome.error or any("verdict" in cell.metadata.get("tags", ()) for cell in outcome.notebook.cells)):
            typer.echo(f"note: {outcome.name} has no cell with the tag `verdict`, so it shows no answer.", err=True)
    typer.echo(f"Wrote {out / 'index.html' if html else out}")
    if failed:
        raise typer.Exit(1)


@contextmanager
def _exiting_on_sigterm() -> Iterator[None]:
    """Let SIGTERM unwind the stack as Ctrl-C does. By default it ends Python at once, and temporary files remain."""

    def stop(number: int, _frame: object) -> None:
        raise SystemExit(128 + number)  # the status that a shell gives a process that the signal killed

    previous = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def _split(words: list[str]) -> tuple[list[str], dict[str, str]]:
    """The names of the studies, and the parameters that `-p` gives."""
    names, parameters = [], {}
    while words:
        word, *words = words
        if word in ("-p", "--parameter"):
            if len(words) < 2:
                raise ValueError(f"{word} takes a name and a value, as in `-p seed 3`")
            name, value, *words = words
            parameters[name] = value
        elif word.startswith("-"):
            raise ValueError(f"no such option: {word}")
        else:
            names.append(word)
    return names, parameters
