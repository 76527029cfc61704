"""Which kernel wins on which shape, is the published gate safe, and what does determinism cost?

`list_cases` says what to measure, `obtain` measures it or finds it in a recording, and `Landscape` draws conclusions.
"""

from topklab.lab.studies.landscape.cases import list_cases
from topklab.lab.studies.landscape.findings import CLAIMED_COST, Landscape
from topklab.lab.studies.landscape.recording import obtain

__all__ = ["CLAIMED_COST", "Landscape", "list_cases", "obtain"]
