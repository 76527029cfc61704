"""Figures from the routing study. `gpu` names a recording, such as `h100`."""

from topklab.lab.display import Table
from topklab.lab.manual.figures.recordings import load, origin
from topklab.lab.studies.routing import Routers


def routers(gpu: str) -> list[object]:
    study = Routers(load("routing", gpu))
    return [study.verdict(), study.times(), study.whose_code(), origin("routing", gpu)]


def options(gpu: str) -> Table:
    return Routers(load("routing", gpu)).options()
