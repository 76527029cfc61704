"""topklab peers."""

import re
from typing import Annotated

import typer

from topklab.cli.errors import explained
from topklab.lab.peers import cub
from topklab.lab.settings import Settings


def peers(
    arch: Annotated[str, typer.Option(help="The GPU architecture, such as sm_90.")],
    workload: Annotated[list[str] | None, typer.Option(show_default="all", help="As for `topklab measure`.")] = None,
) -> None:
    """Build the CUB peers into the kernel cache, for a host without nvcc or cuda-cccl. Needs no GPU."""
    with explained():
        if not re.fullmatch(r"sm_\d+", arch):
            raise ValueError(f"--arch takes a name such as sm_90, not {arch!r}")
        for library in cub.libraries(cub.FUNCTIONS, Settings.of(workload or ()).workloads, arch):
            typer.echo(library.build())
