"""Builds the peers that a study needs. Several compile for one shape at a time, and each study has its own shapes."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from topklab.core.device import H100
from topklab.lab.bench.contestants import PEERS
from topklab.lab.bench.peers import building
from topklab.lab.bench.settings import Settings
from topklab.lab.bench.sweep import Case
from topklab.lab.bench.workloads import Workload


def workloads_by_peer(cases: Sequence[Case]) -> dict[str, list[Workload]]:
    found: dict[str, list[Workload]] = {}
    for case in cases:
        # Which peers enter a case does not depend on the GPU, so any device will do.
        for contestant in case.line_up(case.workload, H100):
            if contestant.name in PEERS:
                found.setdefault(contestant.name, []).append(case.workload)
    return found


def build(workloads: Mapping[str, list[Workload]], arch: str, python: str) -> Iterator[Path]:
    """Each file that these peers need for their workloads, once it is in the cache."""
    for peer, shapes in workloads.items():
        yield from building.build(Settings.over(shapes, ["normal"], (), [peer], seed=0), arch, python)
