"""Times that the host's clock took, as a run in the same file format as device times."""

import platform
from collections.abc import Sequence

import torch

from topklab.lab.bench.contestants import ENGINE
from topklab.lab.bench.loop import Outcome
from topklab.lab.bench.manifest import manifest_of
from topklab.lab.bench.records import Record, case_record, sample_records, table_of
from topklab.lab.bench.runs import Run
from topklab.lab.bench.settings import Settings
from topklab.lab.bench.workloads import Workload


def host_records(
    workload: Workload, label: str, contestant: str, timing: str, microseconds: Sequence[float], **columns: object
) -> list[Record]:
    """A record for each sample. `label` names the call, since not every call can be spelled as a workload."""
    role = "peer" if contestant == "torch" else "engine"
    named = {"workload": label, "contestant": contestant, "role": role, "timing": timing}
    return sample_records(
        case_record(workload, "normal", True, ENGINE) | named | columns, Outcome("ok", "", microseconds)
    )


def run_of(records: list[Record], where: torch.device, seed: int) -> Run:
    samples = table_of(records)
    manifest = manifest_of(Settings.of(seed=seed), where) | {
        "workloads": samples.workload.unique().tolist(),
        "distributions": samples.distribution.unique().tolist(),
        "torch_topk": {},
        "cpu": {"machine": platform.machine(), "vectors": torch.backends.cpu.get_cpu_capability()},
    }
    return Run(samples, manifest)
