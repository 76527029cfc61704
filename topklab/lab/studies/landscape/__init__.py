"""Which kernel wins on which shape, is PyTorch's gate safe, and how do the published kernels compare with ours?

`list_cases` says what to measure, `obtain` measures it or finds it in a recording, and `Landscape` draws conclusions.
"""

from topklab.lab.studies.landscape.cases import list_cases
from topklab.lab.studies.landscape.counters import recorded_counters
from topklab.lab.studies.landscape.findings import CLAIMED_COST, Landscape
from topklab.lab.studies.landscape.recording import obtain

__all__ = ["CLAIMED_COST", "Landscape", "list_cases", "obtain", "recorded_counters"]
