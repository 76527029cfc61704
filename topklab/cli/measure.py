"""topklab measure."""

import tempfile
import time
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from topklab.cli.errors import explained
from topklab.lab.bench import measure as measuring
from topklab.lab.bench.contestants import PEERS
from topklab.lab.bench.distributions import DISTRIBUTIONS
from topklab.lab.bench.settings import Settings
from topklab.lab.bench.workloads import GROUPS

Names = list[str] | None


def measure(
    out: Annotated[
        Path | None,
        typer.Option(dir_okay=False, show_default="speed-DATE-TIME.parquet", help="The Parquet file to write."),
    ] = None,
    workload: Annotated[
        Names,
        typer.Option(show_default="all", help=f"{', '.join(GROUPS)}, or a shape such as 64x151936,k=50,dtype=bf16."),
    ] = None,
    distribution: Annotated[Names, typer.Option(show_default="all", help=f"{', '.join(DISTRIBUTIONS)}.")] = None,
    variant: Annotated[Names, typer.Option(help="A named variant to time beside the engine, or all.")] = None,
    peer: Annotated[Names, typer.Option(help=f"{', '.join(PEERS)}, or all. torch always runs.")] = None,
    seed: Annotated[int, typer.Option(help="Of the inputs.")] = 0,
    commit: Annotated[
        str | None, typer.Option(help="For the manifest, where git cannot tell. Or set TOPKLAB_COMMIT.")
    ] = None,
) -> None:
    """Time topklab.topk, its peers and the one-read floor on this GPU. Options that take names may be repeated.

    Exits with 1, after saving the run, if a result was wrong or a call failed.
    """
    out = out or Path(time.strftime("speed-%Y%m%d-%H%M%S.parquet"))
    with explained():
        settings = Settings.of(workload or (), distribution or (), variant or (), peer or (), seed)
        measuring.gpu()
        out.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out.parent).close()  # an unwritable folder shows now, not after the run
        with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=Console(stderr=True)) as bar:
            task = bar.add_task("starting")

            def progress(done: int, total: int, doing: str) -> None:
                bar.update(task, completed=done, total=total, description=f"{doing:32}")

            run = measuring.measure(settings, progress, commit)
        run.save(out)

    from topklab.lab.studies.speed import Speed  # pandas is an extra

    speed = Speed(run)
    for part in (speed.by_regime(), speed.wrong(), speed.verdict()):
        if text := repr(part):
            typer.echo(f"{text}\n")
    for name, entries in speed.entries.groupby("contestant", sort=False):
        absent = entries.detail[entries.status == "missing"]
        if len(absent):
            typer.echo(
                f"{name} is not built or not installed for {len(absent)} cases; for the first, {absent.iloc[0]}."
            )
        elif (entries.status == "unsupported").all():
            typer.echo(f"{name} takes none of these workloads: {'; '.join(entries.detail.unique())}.")
    typer.echo(f"Wrote {out}. For charts: topklab report speed -p run {out}")
    if len(speed.faults):
        raise typer.Exit(1)
