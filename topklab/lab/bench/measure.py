"""The measuring loop: for every workload, distribution and order, check each contestant and then time it."""

import contextlib
import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch

from topklab.core.errors import require
from topklab.core.keys import dtype_name
from topklab.integrations import override
from topklab.lab.bench import timing
from topklab.lab.bench.contestants import Contestant, line_up
from topklab.lab.bench.distributions import applies, fill
from topklab.lab.bench.manifest import manifest_of
from topklab.lab.bench.peers import cub
from topklab.lab.bench.runs import COLUMNS, Run
from topklab.lab.bench.settings import Settings
from topklab.lab.bench.workloads import Workload
from topklab.lab.check.referee import Referee
from topklab.runtime.devices import device_of

if TYPE_CHECKING:
    import pandas as pd

Progress = Callable[[int, int, str], None]  # workloads done, their total, what is happening now
Record = dict[str, Any]

# Per contestant and case. The budget only shortens the series of one that takes milliseconds per replay.
_MOST_SAMPLES, _BUDGET_S = 15, 0.008
TOO_LARGE = {"status": "unsupported", "detail": "the workload and its check do not fit in the GPU's memory"}


class NoGpuError(RuntimeError):
    """Measuring was asked for on a machine without a CUDA GPU."""


@dataclass(frozen=True)
class _Entry:
    """A contestant in one order on one workload: its graph, or why it has none."""

    contestant: Contestant
    sorted: bool
    replay: timing.Replay | None = None
    implementation: str = ""
    status: str = "ok"
    detail: str = ""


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


def torch_kernels(samples: "pd.DataFrame") -> dict[str, int]:
    """In how many cases each of torch's kernels was timed."""
    cases = samples[(samples.contestant == "torch") & (samples.status == "ok") & (samples["sample"] == 0)]
    return dict(Counter(cases.implementation))


@contextlib.contextmanager
def noting(record: Record) -> Iterator[None]:
    """A contestant's refusal or failure goes into its record, and the others go on."""
    try:
        yield
    except NotImplementedError as error:
        record |= {"status": "unsupported", "detail": str(error)}
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        record |= {"status": "failed", "detail": str(error) or type(error).__name__}


def measure(settings: Settings, progress: Progress = lambda *_: None, commit: str | None = None) -> Run:
    """Time the engine, the settings' variants and peers, and the floor on the current GPU."""
    where, started = gpu(), time.monotonic()
    refuse_override(where)
    pandas = require("pandas", "measure")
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
            records += _measure_workload(workload, settings, contestants, flush)
    progress(total, total, "done")
    samples = pandas.DataFrame(records, columns=COLUMNS).astype({"microseconds": float})
    manifest["torch_topk"] = torch_kernels(samples)
    manifest["seconds"] = round(time.monotonic() - started, 1)
    return Run(samples, manifest)


def _measure_workload(
    workload: Workload, settings: Settings, contestants: list[Contestant], flush: torch.Tensor
) -> list[Record]:
    """Graphs are captured once; each distribution then overwrites their inputs."""
    distributions = [name for name in settings.distributions if applies(name, workload)]
    pairs = list(itertools.product(contestants, (True, False)))
    records: list[Record] = []
    with contextlib.suppress(torch.OutOfMemoryError):
        count = timing.inputs_needed(workload.input_bytes)
        inputs = [flush.new_empty(workload.shape, dtype=workload.dtype) for _ in range(count)]
        for x in inputs:  # capturing runs each contestant, and on all-equal values one can take far longer
            fill(x, workload, "normal")
        entries = [_capture(contestant, sorted, workload, inputs, flush) for contestant, sorted in pairs]
        for distribution in distributions:
            torch.manual_seed(settings.seed)  # so a case's values do not depend on what else is measured
            for x in inputs:
                fill(x, workload, distribution)
            records += _measure_case(workload, distribution, entries, Referee(inputs[-1], workload))
        return records
    return [case_record(workload, name, sorted, who) | TOO_LARGE for name in distributions for who, sorted in pairs]


def _capture(
    contestant: Contestant, sorted: bool, workload: Workload, inputs: list[torch.Tensor], flush: torch.Tensor
) -> _Entry:
    why_not: Record = {}
    with noting(why_not):
        call, implementation = contestant.prepare(workload, sorted, inputs[0])
        return _Entry(contestant, sorted, timing.Replay(call, inputs, flush), implementation)
    return _Entry(contestant, sorted, **why_not)


def measure_case(
    workload: Workload,
    distribution: str,
    sorted: bool,
    field: list[tuple[Contestant, list[torch.Tensor]]],
    flush: torch.Tensor,
    budget_s: float,
) -> list[Record]:
    """One case. Each contestant comes with its own choice of filled inputs, and all choices end with the same one."""
    entries = [_capture(contestant, sorted, workload, inputs, flush) for contestant, inputs in field]
    return list(_measure_case(workload, distribution, entries, Referee(field[0][1][-1], workload), budget_s))


def _measure_case(
    workload: Workload, distribution: str, entries: list[_Entry], referee: Referee, budget_s: float = _BUDGET_S
) -> Iterator[Record]:
    right: dict[timing.Replay, Record] = {}
    for entry in entries:
        record = _record(workload, distribution, entry)
        if entry.replay is None:
            yield record
            continue
        entry.replay.sample()  # brings its result up to date with the inputs
        result = entry.replay.result
        if result is not None and (fault := referee.fault(result, entry.sorted, entry.contestant.whole_contract)):
            yield record | {"status": "wrong", "detail": fault}
        else:
            right[entry.replay] = record
    for record, times in zip(right.values(), timing.samples_in_turn([*right], _MOST_SAMPLES, budget_s), strict=True):
        yield from (record | {"sample": number, "microseconds": taken} for number, taken in enumerate(times))


def _record(workload: Workload, distribution: str, entry: _Entry) -> Record:
    outcome = {"implementation": entry.implementation, "status": entry.status, "detail": entry.detail}
    return case_record(workload, distribution, entry.sorted, entry.contestant) | outcome


def case_record(workload: Workload, distribution: str, sorted: bool, contestant: Contestant) -> Record:
    """A first cold sample that went well, without its time."""
    return vars(workload) | {
        "workload": str(workload),
        "dtype": dtype_name(workload.dtype),
        "distribution": distribution,
        "sorted": sorted,
        "timing": "cold",
        "contestant": contestant.name,
        "role": contestant.role,
        "implementation": "",
        "status": "ok",
        "detail": "",
        "sample": 0,
    }
