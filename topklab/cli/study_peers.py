"""The options with which `topklab record` and `topklab soundness` build a study's peers, and measure nothing."""

import re
from collections.abc import Mapping
from typing import Annotated

import typer

from topklab.lab.bench.workloads import Workload
from topklab.lab.studies import peer_builds

BuildPeers = Annotated[
    str | None,
    typer.Option(metavar="ARCH", help="Measure nothing, but build the study's peers for an ARCH such as sm_90."),
]
Python = Annotated[
    str, typer.Option(show_default="this one", help="With --build-peers: the version of Python that will measure.")
]


def build(workloads: Mapping[str, list[Workload]], arch: str, python: str) -> None:
    if not re.fullmatch(r"sm_\d+", arch):
        raise ValueError(f"--build-peers takes a name such as sm_90, not {arch!r}")
    if not re.fullmatch(r"3\.\d+", python):
        raise ValueError(f"--python takes a version such as 3.12, not {python!r}")
    for path in peer_builds.build(workloads, arch, python):
        typer.echo(path)
