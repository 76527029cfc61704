"""The workloads that a study gives to each peer. Several peers compile for one shape at a time, and so need these."""

from topklab.core.device import H100
from topklab.core.errors import require
from topklab.lab.bench.contestants import PEERS
from topklab.lab.bench.workloads import Workload
from topklab.lab.studies.soundness import originals

STUDIES = ("landscape", "soundness")


def workloads_by_peer(study: str) -> dict[str, list[Workload]]:
    """For the study's default parameters."""
    if study not in STUDIES:
        raise ValueError(f"--study takes {' or '.join(STUDIES)}, not {study!r}")
    if study == "soundness":
        return {name: originals.workloads(name) for name in originals.SHAPES}
    found: dict[str, list[Workload]] = {}
    for case in require("topklab.lab.studies.landscape", "measure").list_cases():
        # Which peers enter a case does not depend on the GPU, so any device will do.
        for contestant in case.line_up(case.workload, H100):
            if contestant.name in PEERS:
                found.setdefault(contestant.name, []).append(case.workload)
    return found
