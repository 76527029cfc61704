"""How much slower are plans that a rule picks than plans that were timed?

`list_cases` says what to measure, `obtain` measures it or finds it in a recording, and `Heuristics` draws conclusions.
"""

from topklab.kernels.reduce.plan import SLOT_BUDGET
from topklab.lab.studies.heuristics.cases import list_cases
from topklab.lab.studies.heuristics.findings import CLAIM, Heuristics
from topklab.lab.studies.heuristics.recording import obtain

__all__ = ["CLAIM", "SLOT_BUDGET", "Heuristics", "list_cases", "obtain"]
