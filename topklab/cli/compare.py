"""topklab compare."""

from pathlib import Path
from typing import Annotated

import typer

from topklab.cli.errors import explained
from topklab.core.errors import require
from topklab.lab.bench.runs import Run
from topklab.lab.bench.settings import words
from topklab.lab.bench.sources import recordings

_RUN = "A file from `topklab measure` or `topklab.bench`, or a recording such as h100."


def compare(
    first: Annotated[str, typer.Argument(help=_RUN)],
    second: Annotated[str, typer.Argument(help="Likewise. The verdicts are about this one.")],
    contestant: Annotated[
        list[str] | None, typer.Option(show_default="topklab", help="Whose times to compare, or all.")
    ] = None,
) -> None:
    """Set two runs side by side, and say case by case whether the second is faster, slower or inconclusive."""
    with explained():
        runs = _load(first), _load(second)
        comparison = require("topklab.lab.bench.compare", "measure").Comparison(*runs, words(contestant or "topklab"))
    typer.echo(f"{comparison.table()!r}\n\n{comparison.verdict()!r}")


def _load(name: str) -> Run:
    known = recordings("speed")
    path = known.get(name) or Path(name).expanduser()
    if not path.is_file():
        raise ValueError(f"{name!r} is not a file, nor any of the recordings {', '.join(known)}")
    return Run.load(path)
