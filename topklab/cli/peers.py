"""topklab peers."""

import re
from typing import Annotated

import typer

from topklab.cli.errors import explained
from topklab.lab.bench.peers import building
from topklab.lab.bench.settings import Settings


def peers(
    arch: Annotated[str, typer.Option(help="The GPU architecture, such as sm_90.")],
    workload: Annotated[list[str] | None, typer.Option(show_default="all", help="As for `topklab measure`.")] = None,
    peer: Annotated[list[str] | None, typer.Option(show_default="all", help="As for `topklab measure`.")] = None,
) -> None:
    """Download the peers' wheels with pip, and build their kernels into the cache. Needs nvcc, but no GPU.

    Nothing is installed. The cache is the folder in TOPKLAB_CACHE, or else ~/.cache/topklab.
    """
    with explained():
        if not re.fullmatch(r"sm_\d+", arch):
            raise ValueError(f"--arch takes a name such as sm_90, not {arch!r}")
        for path in building.build(Settings.of(workload or (), peers=peer or "all"), arch):
            typer.echo(path)
