"""Figures from the heuristics study."""

from topklab.lab.display import Prose
from topklab.lab.manual.figures import recordings
from topklab.lab.studies.heuristics import Heuristics


def regrets(gpu: str) -> list[object]:
    return [Heuristics(recordings.load("heuristics", gpu)).regrets(), recordings.origin("heuristics", gpu)]


def slot_rule(gpu: str) -> Prose:
    rule = Heuristics(recordings.load("heuristics", gpu)).rule_in_words()
    return Prose(" ".join([*rule.paragraphs, recordings.origin("heuristics", gpu)]))
