"""What the timers of topklab.profile cost, for every variant that has them."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import torch

from topklab.core.files import replacing
from topklab.lab.assets import DATA
from topklab.lab.bench.manifest import manifest_of
from topklab.lab.bench.measure import gpu
from topklab.lab.bench.settings import Settings
from topklab.lab.profile.measure import Bench
from topklab.ops.topk.function import topk
from topklab.ops.topk.operator import TOPK
from topklab.runtime.devices import device_of

FORMAT_VERSION = 1
RECORDING = DATA / "timers-h100.json"

_VARIANTS = ("sieve", "atomic", "register", "radix", "radix_deterministic", "unit", "plane", "cube")
# By (rows, n, k), the variants that are timed.
CASES = {
    (64, 1024, 8): _VARIANTS,  # less than one wave, where the latency of the stamps counts
    (16384, 2048, 8): _VARIANTS,  # many waves, where their instructions count
    (262144, 32, 4): ("sieve", "register"),  # blocks that have almost no work to hide the stamps behind
    (32, 1 << 20, 64): ("sieve", "radix"),
    (8, 1 << 20, 20000): ("sieve",),  # a call of many launches
}


class Overheads(NamedTuple):
    """For each variant and shape, a call's `microseconds` and `timed_microseconds`."""

    manifest: dict[str, Any]
    calls: list[dict[str, Any]]

    def save(self, path: Path) -> None:
        with replacing(path) as draft:
            draft.write_text(json.dumps({"format_version": FORMAT_VERSION} | self._asdict(), indent=1) + "\n", "utf-8")


def recorded() -> Overheads:
    stored = json.loads(RECORDING.read_bytes())
    return Overheads(stored["manifest"], stored["calls"])


def record() -> Overheads:
    """Time each case on this GPU as a profile does, on normal float32 values."""
    where = gpu()
    calls = []
    for (rows, n, k), variants in CASES.items():
        x = torch.randn(rows, n, device=where, generator=torch.Generator(where).manual_seed(0))
        for variant in variants:
            request, inputs, _ = topk.parse(x, k, variant=variant)
            bench = Bench(inputs, TOPK.outputs(request, inputs))
            measured = bench.measure(TOPK.plan(request, inputs, device_of(where)), has_timers=True)
            times = {"microseconds": measured.microseconds, "timed_microseconds": measured.timed_microseconds}
            calls.append({"variant": variant, "rows": rows, "n": n, "k": k, **times})
    manifest = manifest_of(Settings.of(), where)
    return Overheads({key: manifest[key] for key in ("created", "gpu", "driver", "versions", "commit")}, calls)
