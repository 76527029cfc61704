"""topklab peers."""

import re
from typing import Annotated

import typer

from topklab.cli.errors import explained
from topklab.lab.bench.peers import building, wheels
from topklab.lab.bench.settings import Settings


def peers(
    arch: Annotated[str, typer.Option(help="The GPU architecture, such as sm_90.")],
    workload: Annotated[list[str] | None, typer.Option(show_default="all", help="As for `topklab measure`.")] = None,
    peer: Annotated[list[str] | None, typer.Option(show_default="all", help="As for `topklab measure`.")] = None,
    python: Annotated[
        str, typer.Option(show_default="this one", help="The version of Python that will measure, such as 3.12.")
    ] = wheels.THIS_PYTHON,
) -> None:
    """Download the peers' wheels with pip, and build their kernels into the cache. Needs nvcc, but no GPU.

    The peers in the CuTe DSL also need the extra `peers` here, though not on the machine that measures.
    Nothing is installed. The cache is the folder in TOPKLAB_CACHE, or else ~/.cache/topklab.
    """
    with explained():
        if not re.fullmatch(r"sm_\d+", arch):
            raise ValueError(f"--arch takes a name such as sm_90, not {arch!r}")
        if not re.fullmatch(r"3\.\d+", python):
            raise ValueError(f"--python takes a version such as 3.12, not {python!r}")
        for path in building.build(Settings.of(workload or (), peers=peer or "all"), arch, python):
            typer.echo(path)
