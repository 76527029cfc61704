"""topklab soundness."""

from pathlib import Path
from typing import Annotated

import typer

from topklab.cli.errors import explained


def soundness(
    out: Annotated[Path, typer.Option(dir_okay=False, help="The JSON file to write.")] = Path("soundness.json"),
    seed: Annotated[int, typer.Option(help="Of the inputs.")] = 0,
    stress_rounds: Annotated[int, typer.Option(min=1, help="Sets of inputs in the stress run.")] = 20,
) -> None:
    """Record the soundness study's GPU experiments. Needs neither z3 nor Jupyter.

    Exits with 1, after saving, if a variant broke a promise.
    """
    from topklab.lab.studies.soundness import recording

    def progress(done: int, total: int, doing: str) -> None:
        typer.echo(f"{done}/{total} {doing}", err=True)

    with explained():
        found = recording.record(seed, stress_rounds, progress)
        found.save(out)
    for row in found.absent:
        typer.echo(f"{row['kernel']} did not run: {row['reason']}")
    for line in found.broken_promises():
        typer.echo(f"wrong: {line}")
    typer.echo(f"Wrote {out}. For the study: topklab report soundness -p run {out}")
    if found.broken_promises():
        raise typer.Exit(1)
