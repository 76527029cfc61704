"""Does the atomic cascade's published gain over CUB hold on datacenter GPUs?

`list_cases` says what to measure, `obtain` measures it or finds it in a recording, and `Datacenter` draws conclusions.
"""

from topklab.lab.studies.datacenter.cases import list_cases
from topklab.lab.studies.datacenter.findings import Datacenter
from topklab.lab.studies.datacenter.recording import obtain, with_recordings

__all__ = ["Datacenter", "list_cases", "obtain", "with_recordings"]
