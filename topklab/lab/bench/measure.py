"""`topklab measure`: the same contestants on every workload, distribution and order."""

import functools
import itertools
import time
from collections.abc import Callable

import torch

from topklab.core.errors import require
from topklab.integrations import override
from topklab.lab.bench import timing
from topklab.lab.bench.contestants import Contestant, line_up
from topklab.lab.bench.distributions import applies, fill
from topklab.lab.bench.loop import check_then_time, enter
from topklab.lab.bench.manifest import manifest_of
from topklab.lab.bench.peers import cub
from topklab.lab.bench.records import TOO_LARGE, Record, case_record, sample_records, table_of, torch_kernels
from topklab.lab.bench.runs import Run
from topklab.lab.bench.settings import Settings
from topklab.lab.bench.workloads import Workload
from topklab.lab.check.judge import Judge
from topklab.runtime.devices import device_of

Progress = Callable[[int, int, str], None]  # workloads done, their total, what is happening now

_BUDGET_S = 0.008  # per contestant and case; only a contestant that takes milliseconds per replay runs out of it


class NoGpuError(RuntimeError):
    """Measuring was asked for on a machine without a CUDA GPU."""


def no_progress(done: int, total: int, doing: str) -> None:
    """A `Progress` that shows nothing."""


def gpu() -> torch.device:
    if not torch.cuda.is_available():
        raise NoGpuError(
            f"measuring needs a CUDA GPU, and torch {torch.__version__} sees none; "
            "`topklab report` shows a recorded run without one"
        )
    return torch.device("cuda", torch.cuda.current_device())


def refuse_override(where: torch.device) -> None:
    if override._enabled[where.type]:
        raise ValueError("topklab.override() is on, so torch.topk would be topklab itself; end it before measuring")


def measure(settings: Settings, progress: Progress = no_progress, commit: str | None = None) -> Run:
    """Time the engine, the settings' variants and peers, and the floor on the current GPU."""
    where, started = gpu(), time.monotonic()
    refuse_override(where)
    require("pandas", "measure")  # a missing extra shows now, not after the run
    manifest = manifest_of(settings, where, commit)
    contestants = line_up(settings.variants, settings.peers)
    total = len(settings.workloads)
    for library in cub.libraries(settings.peers, settings.workloads, device_of(where).arch):
        progress(0, total, "building CUB")
        library.build()  # a missing nvcc shows now, not halfway
    records: list[Record] = []
    flush = timing.flush_buffer()
    with torch.random.fork_rng([where] if where.type == "cuda" else []):
        for done, workload in enumerate(settings.workloads):
            progress(done, total, str(workload))
            distributions = [name for name in settings.distributions if applies(name, workload)]
            try:
                records += _measure_workload(workload, distributions, contestants, settings.seed, flush)
            except torch.OutOfMemoryError:
                for name, contestant, sorted in itertools.product(distributions, contestants, (True, False)):
                    records += sample_records(case_record(workload, name, sorted, contestant), TOO_LARGE)
    progress(total, total, "done")
    samples = table_of(records)
    manifest["torch_topk"] = torch_kernels(samples)
    manifest["seconds"] = round(time.monotonic() - started, 1)
    return Run(samples, manifest)


def _measure_workload(
    workload: Workload, distributions: list[str], contestants: list[Contestant], seed: int, flush: torch.Tensor
) -> list[Record]:
    """The graphs are captured once. Each distribution then overwrites their inputs."""
    count = timing.inputs_needed(workload.input_bytes)
    inputs = [flush.new_empty(workload.shape, dtype=workload.dtype) for _ in range(count)]
    for x in inputs:  # capturing runs each contestant, and on all-equal values one can take far longer
        fill(x, workload, "normal")
    capture = functools.partial(timing.Replay, inputs=inputs, flush=flush)
    pairs = list(itertools.product(contestants, (True, False)))
    entries = [enter(contestant, workload, sorted, inputs[0], capture) for contestant, sorted in pairs]

    records: list[Record] = []
    for distribution in distributions:
        torch.manual_seed(seed)  # so that a case's values do not depend on what else is measured
        for x in inputs:
            fill(x, workload, distribution)
        judge = Judge(inputs[-1], workload.k, workload.dim, workload.largest)
        outcomes = check_then_time(entries, judge, _BUDGET_S)
        for (contestant, sorted), entry, outcome in zip(pairs, entries, outcomes, strict=True):
            case = case_record(workload, distribution, sorted, contestant)
            records += sample_records(case, outcome, entry.implementation)
    return records
