"""Figures from the speed study. `gpu` names a recording, such as `h100`."""

from functools import cache

from topklab.lab.bench import sources
from topklab.lab.display import Table
from topklab.lab.studies.speed import Speed


@cache
def _source(gpu: str) -> sources.Sourced:
    return sources.obtain("speed", gpu)


@cache
def study(gpu: str) -> Speed:
    return Speed(_source(gpu).run)


def summary(gpu: str) -> list[object]:
    return [study(gpu).verdict(), study(gpu).by_regime(), _source(gpu).provenance]


def by_distribution(gpu: str) -> Table:
    return study(gpu).by_distribution()


def losses(gpu: str) -> Table:
    return study(gpu).losses(past_noise=True)


def times(gpu: str) -> Table:
    return study(gpu).times()
