"""What a reader needs to know to repeat a run: the hardware, the software and the settings."""

import dataclasses
import datetime
import os
import platform
import subprocess
from typing import Any

import torch

import topklab
from topklab.lab.assets import ROOT
from topklab.lab.bench.runs import FORMAT_VERSION
from topklab.lab.bench.settings import Settings
from topklab.runtime.devices import device_of


def manifest_of(settings: Settings, where: torch.device, commit: str | None = None) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "created": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "gpu": dataclasses.asdict(device_of(where)) if where.type == "cuda" else {"name": "cpu"},
        "driver": driver_version() if where.type == "cuda" else None,
        "versions": {
            "topklab": topklab.__version__,
            "python": platform.python_version(),
            "torch": str(torch.__version__),
            "cuda": torch.version.cuda,
        },
        "commit": commit or os.environ.get("TOPKLAB_COMMIT") or _checkout_commit(),
        "seed": settings.seed,
        "workloads": [str(workload) for workload in settings.workloads],
        "distributions": list(settings.distributions),
        "variants": list(settings.variants),
        "peers": list(settings.peers),
    }


def driver_version() -> str:
    """Such as `580.65.06`. It is `unknown` where nvidia-smi does not answer, which is no reason to lose a run."""
    command = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return "unknown"
    return printed.partition("\n")[0].strip()  # there is a line for each GPU, and they share one driver


def _checkout_commit() -> str | None:
    """None for an installed wheel, or a copy without its history."""
    if not (ROOT / ".git").exists():
        return None
    command = ["git", "-C", str(ROOT), "describe", "--always", "--dirty", "--abbrev=12"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
