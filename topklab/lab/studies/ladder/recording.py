"""The profile of the ladder."""

from topklab.lab.studies.ladder.launch import MAX_K
from topklab.lab.studies.ladder.rungs import RUNGS
from topklab.lab.studies.profiles import SourcedProfile, checked_case, obtain_profile

SIEVE = "sieve"  # The library's own kernel stands above the last rung.


def obtain(rows: int, n: int, k: int, seed: int = 0, run: str = "auto", save_to: str = "") -> SourcedProfile:
    """One profile of all the rungs and the sieve, on normal float32 values. It has `.profile` and `.provenance`."""
    return obtain_profile("ladder", checked_case(rows, n, k, seed, MAX_K), [*RUNGS, SIEVE], run, save_to)
