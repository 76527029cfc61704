"""Hardware counters from Nsight Compute.

ncu can only profile a process that it has started. So the variants and their input are sent to a new one, which is
ncu_target.py.
"""

import csv
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from topklab.core.errors import MissingExtraError, require
from topklab.lab.profile.ncu_target import SEPARATOR, Job
from topklab.lab.profile.tools import Unavailable, find_tool, short_name

_STALLS = "smsp__average_warps_issue_stalled_{}_per_issue_active.ratio"
# What each of ncu's metrics is called in `Profile.counters`.
METRICS = {
    "gpu__time_duration.sum": "duration",
    "dram__bytes_read.sum": "DRAM bytes read",
    "dram__bytes_write.sum": "DRAM bytes written",
    "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed": "DRAM throughput, of its peak",
    "lts__t_sector_hit_rate.pct": "L2 hit rate",
    "sm__throughput.avg.pct_of_peak_sustained_elapsed": "SM throughput, of its peak",
    "sm__warps_active.avg.pct_of_peak_sustained_active": "achieved occupancy",
    "smsp__inst_executed.sum": "warp instructions",
    "smsp__inst_executed_op_shared_atom.sum": "atomics on shared memory",
    "smsp__inst_executed_op_global_atom.sum": "atomics on global memory",
    "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum": "bank conflicts",
    _STALLS.format("barrier"): "stalls at barriers, per instruction",
    _STALLS.format("long_scoreboard"): "stalls on global memory, per instruction",
    _STALLS.format("short_scoreboard"): "stalls on shared memory, per instruction",
}
_TIMEOUT_S = 180
_MAX_INPUT_BYTES = 4 << 30  # The input goes through a file, and ncu saves and restores it between its passes.


def counters_of(jobs: Sequence[Job], gpu: int) -> list[list[dict[str, Any]]]:
    """For each job, its lines of `Profile.counters`. All jobs have the same inputs."""
    ncu = find_tool("ncu")
    if ncu is None:
        raise Unavailable("ncu, which comes with NVIDIA's Nsight Compute, is not installed")
    if jobs[0].inputs[0].untyped_storage().nbytes() > _MAX_INPUT_BYTES:
        raise Unavailable(f"the input's storage is over {_MAX_INPUT_BYTES >> 30} GiB, too much to hand to ncu")
    with tempfile.TemporaryDirectory() as folder:
        jobs_file, log = Path(folder, "jobs.pt"), Path(folder, "counters.csv")
        try:
            torch.save(list(jobs), jobs_file, pickle_module=require("cloudpickle", "profile"))
        except MissingExtraError as error:
            raise Unavailable(str(error)) from error
        except Exception as error:  # Pickling runs the hooks of the user's objects, which may raise anything.
            raise Unavailable(f"ncu needs a new process, and a variant cannot be sent to one: {error}") from error
        # Without `--clock-control none`, ncu would lock the card's clocks, for every other user of it too.
        options = ["--clock-control", "none", "--profile-from-start", "off", "--metrics", ",".join(METRICS)]
        output = ["--csv", "--print-units", "base", "--log-file", str(log)]
        target = [sys.executable, "-m", Job.__module__, str(jobs_file), str(gpu)]
        failed, printed = _run([ncu, *options, *output, *target])
        report = log.read_text("utf-8", "replace") if log.exists() else ""
    results = list(_by_job(report))
    if failed or len(results) != len(jobs):
        raise Unavailable(_why_it_failed(report, printed))
    return results


def _run(command: list[str]) -> tuple[bool, str]:
    """Whether it failed, and what it printed. The new process finds modules where this one does."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, env=environment, start_new_session=True, **pipes) as process:
        try:
            printed, _ = process.communicate(timeout=_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            raise Unavailable(f"ncu did not finish within {_TIMEOUT_S} s") from None
        finally:
            if process.poll() is None:  # Ending ncu alone would leave its target running on the GPU.
                os.killpg(process.pid, signal.SIGKILL)
    return process.returncode != 0, printed.decode(errors="replace")


def _by_job(report: str) -> Iterator[list[dict[str, Any]]]:
    """ncu prints a line for each launch and metric. A launch of the separator ends each job."""
    lines: list[dict[str, Any]] = []
    launches: dict[str, int] = {}
    last_separator = None
    for row in csv.DictReader(line for line in report.splitlines() if line.startswith('"')):
        if row["Kernel Name"].startswith(SEPARATOR.label):
            if row["ID"] != last_separator:
                yield lines
                lines, launches, last_separator = [], {}, row["ID"]
            continue
        number = launches.setdefault(row["ID"], len(launches))
        metric, value = row["Metric Name"], row["Metric Value"].replace(",", "")
        if metric in METRICS and value != "n/a":
            names = {"kernel": short_name(row["Kernel Name"]), "counter": METRICS[metric], "metric": metric}
            lines.append({"launch": number, "value": float(value), "unit": row["Metric Unit"], **names})


def _why_it_failed(report: str, printed: str) -> str:
    if "ERR_NVGPUCTRPERM" in report + printed:
        return "the driver lets only administrators read this GPU's counters (ERR_NVGPUCTRPERM)"
    errors = [line.removeprefix("==ERROR==").strip() for line in report.splitlines() if line.startswith("==ERROR==")]
    last_words = printed.strip().splitlines()[-1:]
    return f"ncu failed: {' '.join([*errors[:2], *last_words]) or 'it reported no kernel'}"
