"""How close do `argmax` and `max` come to one read of their input? `topklab record reductions` measures it."""

from topklab.lab.studies.reductions.cases import list_cases
from topklab.lab.studies.reductions.findings import Reductions

__all__ = ["Reductions", "list_cases"]
