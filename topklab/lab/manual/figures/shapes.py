"""Figures from the shape sweep."""

from topklab.lab.bench import sources
from topklab.lab.display import Prose, Table
from topklab.lab.studies.shapes import Shapes


def verdict(gpu: str) -> Prose:
    return Shapes(sources.obtain("shapes", gpu).run).verdict()


def headline(gpu: str) -> Prose:
    return Shapes(sources.obtain("shapes", gpu).run).headline()


def least_leads(gpu: str) -> Table:
    return Shapes(sources.obtain("shapes", gpu).run).least_leads()
