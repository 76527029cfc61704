"""From radix select to the sieve: four short kernels, each of which adds to the one before."""

from topklab.lab.studies.ladder.cases import is_affordable
from topklab.lab.studies.ladder.findings import Ladder
from topklab.lab.studies.ladder.recording import obtain
from topklab.lab.studies.ladder.rungs import RUNGS, Rung, shared_source

__all__ = ["RUNGS", "Ladder", "Rung", "is_affordable", "obtain", "shared_source"]
