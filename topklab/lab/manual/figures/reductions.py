"""Figures from the reductions study."""

from topklab.lab.manual.figures import recordings
from topklab.lab.studies.reductions import Reductions


def times(gpu: str) -> list[object]:
    return [Reductions(recordings.load("reductions", gpu)).times(), recordings.origin("reductions", gpu)]
