"""Hardware counters of PyTorch's kernels and of our versions, from Nsight Compute. They show where the time goes.

ncu can only profile a program that it starts, so `record` has it start a Python that calls `launch_each_once`.
"""

import csv
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import torch

from topklab.core.files import replacing
from topklab.lab.assets import DATA
from topklab.lab.bench import contestants, measure
from topklab.lab.bench.manifest import manifest_of
from topklab.lab.bench.settings import Settings
from topklab.lab.bench.workloads import parse
from topklab.lab.display import Prose, Table
from topklab.lab.studies.landscape.cases import PYTORCHS

FORMAT_VERSION = 1
RECORDING = DATA / "landscape-counters-h100.json"

# Short and long rows for each kernel. All are cells of the gate's default grid, so they need no builds of their own.
_CASES = (
    ("register", "16384x256,k=16"),
    ("register", "16384x256,k=32"),
    ("register", "16384x2048,k=16"),
    ("radix", "16384x256,k=64"),
    ("radix", "16384x4096,k=512"),
    ("radix", "512x131072,k=64"),
)
_LAUNCHES = [(name, workload) for kernel, workload in _CASES for name in (PYTORCHS[kernel], kernel)]
_METRICS = {
    "nanoseconds": "gpu__time_duration.sum",
    "threads": "launch__block_size",
    "registers": "launch__registers_per_thread",
    "instructions": "smsp__inst_executed.sum",
    "issue_percent": "smsp__issue_active.avg.pct_of_peak_sustained_active",
    "barrier_percent": "smsp__warp_issue_stalled_barrier_per_warp_active.pct",
    "sectors_loaded": "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum",
    "dram_bytes": "dram__bytes_read.sum",
}
_SECTOR_BYTES = 32


class Counters(NamedTuple):
    """A row of counters for each kernel and workload, with the manifest of the machine that they come from."""

    manifest: dict[str, Any]
    launches: list[dict[str, Any]]

    def save(self, path: Path) -> None:
        with replacing(path) as draft:
            draft.write_text(json.dumps({"format_version": FORMAT_VERSION} | self._asdict(), indent=1) + "\n", "utf-8")

    def provenance(self) -> Prose:
        return Prose(
            f"These counters are a recording of their own, made with Nsight Compute on an "
            f"{self.manifest['gpu']['name']} on {self.manifest['created'][:10]}. Each line is one launch on normal "
            "values. Its time is the profiler's, and so differs a little from the times above."
        )

    def table(self) -> Table:
        rows = []
        for launch in self.launches:
            workload, name = parse(launch["workload"]), launch["contestant"]
            rows.append(
                [
                    f"{name.removeprefix('torch_')}, {workload}",
                    "PyTorch's" if name in PYTORCHS.values() else "ours",
                    f"{launch['nanoseconds'] / 1000:.0f}",
                    f"{launch['threads']:.0f}",
                    f"{launch['registers']:.0f}",
                    f"{launch['instructions'] / workload.rows:,.0f}",
                    f"{launch['issue_percent']:.0f}%",
                    f"{launch['barrier_percent']:.0f}%",
                    f"{launch['sectors_loaded'] * _SECTOR_BYTES / workload.input_bytes:.1f}x",
                    f"{launch['dram_bytes'] / workload.input_bytes:.1f}x",
                ]
            )
        resources = ["threads in a block", "registers"]
        work = ["warp instructions per row", "issue slots used", "stalled at barriers"]
        return Table(["kernel", "whose code", "µs", *resources, *work, "L1 reads", "DRAM reads"], rows)


def recorded_counters() -> Counters:
    """Nsight Compute's counters for PyTorch's kernels and our versions of them, as recorded on an H100."""
    stored = json.loads(RECORDING.read_bytes())
    return Counters(stored["manifest"], stored["launches"])


def record() -> Counters:
    """Profile the launches on this GPU. It needs ncu on the PATH, and the right to read the GPU's counters."""
    where = measure.gpu()
    if not shutil.which("ncu"):
        raise ValueError("recording counters needs Nsight Compute: put its ncu on the PATH")
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "counters.csv")
        scope = ["--profile-from-start=off", "--clock-control=none", f"--metrics={','.join(_METRICS.values())}"]
        output = ["--csv", "--page=raw", "--print-units=base", f"--log-file={log}"]
        program = [sys.executable, "-c", f"import {__name__} as counters; counters.launch_each_once()"]
        done = subprocess.run(["ncu", *scope, *output, *program], capture_output=True, text=True)
        printed = log.read_text("utf-8") if log.exists() else ""
    if done.returncode:
        raise ValueError(f"ncu failed:\n{(printed + done.stdout + done.stderr)[-2000:]}")
    manifest = manifest_of(Settings.of(), where)
    kept = ("created", "gpu", "driver", "versions", "commit")
    return Counters({key: manifest[key] for key in kept}, read_launches(printed))


def read_launches(printed: str) -> list[dict[str, Any]]:
    """The counters in ncu's log. Its own messages begin with `==`, and the table's first row has units and no ID."""
    table = csv.DictReader(line for line in printed.splitlines() if not line.startswith("=="))
    kernels = [row for row in table if row["ID"]]
    if len(kernels) != len(_LAUNCHES):
        raise ValueError(f"ncu saw {len(kernels)} kernels for {len(_LAUNCHES)} calls, so they cannot be told apart")
    return [
        {"contestant": name, "workload": workload}
        | {counter: float(row[metric].replace(",", "")) for counter, metric in _METRICS.items()}
        for (name, workload), row in zip(_LAUNCHES, kernels, strict=True)
    ]


def launch_each_once() -> None:
    everyone = {one.name: one for one in contestants.line_up(PYTORCHS.keys(), PYTORCHS.values())}
    for name, text in _LAUNCHES:
        workload = parse(text)
        torch.manual_seed(0)
        x = torch.randn(workload.shape, device="cuda")
        call, _ = everyone[name].prepare(workload, True, x)
        call(x)  # The first call loads the kernel.
        torch.cuda.synchronize()
        with torch.cuda.profiler.profile():
            call(x)
            torch.cuda.synchronize()
