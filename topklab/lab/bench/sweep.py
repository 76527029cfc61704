"""A sweep: a list of cases, each with contestants of its own, measured into a Run or looked up in a stored one."""

import dataclasses
import itertools
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from topklab.core.device import Device
from topklab.core.errors import UnsupportedError, require
from topklab.core.integers import clamp
from topklab.lab.bench import measure, sources, timing
from topklab.lab.bench.contestants import PEERS, Contestant
from topklab.lab.bench.distributions import fill
from topklab.lab.bench.manifest import manifest_of
from topklab.lab.bench.measure import Progress, Record
from topklab.lab.bench.runs import COLUMNS, Run
from topklab.lab.bench.settings import Names, Settings, words
from topklab.lab.bench.workloads import Call, Workload
from topklab.lab.display import Prose
from topklab.runtime.devices import device_of

# A slow contestant gets only the inputs for a replay that hides the graph's launch. No host's overhead is that slow.
_SLOW_S, _REPLAY_S = 150e-6, 1e-3
_BUDGET_S = 0.004  # of samples, per contestant and case
OUTPACED_US, OUTPACED_FACTOR = 1000, 10


@dataclass(frozen=True)
class Case:
    workload: Workload
    line_up: Callable[[Workload, Device], list[Contestant]]
    distribution: str = "normal"
    sorted: bool = True
    # Whether a variant sits this out after it was outpaced on as many rows, with no greater n and k.
    drops_outpaced: bool = False
    # More columns for the case's samples, from its input and k.
    observe: Callable[[torch.Tensor, int], Record] = lambda x, k: {}

    @property
    def key(self) -> tuple[str, str, str]:
        return self.workload.regime, str(self.workload), self.distribution


def sizes(name: str, given: Names | int) -> list[int]:
    """A parameter that lists positive whole numbers, in ascending order."""
    listed = words(str(given) if isinstance(given, int | str) else map(str, given))
    if not listed or not all(word.isdecimal() and int(word) for word in listed):
        raise ValueError(f"{name} takes positive whole numbers with spaces between them, not {given!r}")
    return sorted(set(map(int, listed)))


def obtain(
    study: str,
    cases: Sequence[Case],
    run: str = "auto",
    seed: int = 0,
    save_to: str = "",
    progress: Callable[[], Progress] = lambda: lambda *_: None,
) -> sources.Sourced:
    """These cases, measured now or taken from a stored run. `run` is as in `sources.obtain`."""
    if sources.is_live(run):
        return sources.measured(sweep(cases, seed, progress()), save_to)
    stored, provenance = sources.obtain(study, run, seed=seed)
    keys = stored.samples.set_index(["regime", "workload", "distribution"]).index
    asked = {case.key for case in cases}
    missing = len(asked - set(keys))
    if missing == len(asked):
        raise ValueError(f"the stored run has none of these cases of the {study} study; measuring them needs a GPU")
    note = f"It lacks {missing} of the {len(asked)} cases that the parameters name." if missing else ""
    kept = Run(stored.samples[keys.isin(asked)], stored.manifest)
    return sources.Sourced(kept, Prose(*provenance.paragraphs, note))


def sweep(cases: Sequence[Case], seed: int = 0, progress: Progress = lambda *_: None) -> Run:
    """Check and time every case on the current GPU."""
    where, started = measure.gpu(), time.monotonic()
    measure.refuse_override(where)
    settings = Settings.of(seed=seed)
    records: list[Record] = []
    outpaced: list[tuple[str, Workload]] = []
    flush, done = timing.flush_buffer(), itertools.count()
    with torch.random.fork_rng([where] if where.type == "cuda" else []):
        for _, alike in itertools.groupby(cases, lambda c: (c.workload.shape, c.workload.dtype, c.distribution)):
            inputs: list[torch.Tensor] = []
            for case in alike:
                progress(next(done), len(cases), str(case.workload))
                try:
                    inputs = inputs or _inputs(case, seed, flush)
                    own = _measure(case, inputs, flush, outpaced)
                except torch.OutOfMemoryError:
                    own = _too_large(case, device_of(where))
                outpaced += [(name, case.workload) for name in _outpaced(own) if case.drops_outpaced]
                records += own
    progress(len(cases), len(cases), "done")
    samples = require("pandas", "measure").DataFrame(records)
    samples = samples.reindex(columns=list(dict.fromkeys([*COLUMNS, *samples]))).astype({"microseconds": float})
    manifest = manifest_of(settings, where) | {
        "workloads": samples.workload.unique().tolist(),
        "distributions": samples.distribution.unique().tolist(),
        "variants": samples.contestant[samples.role == "variant"].unique().tolist(),
        "peers": samples.contestant[samples.contestant.isin(PEERS)].unique().tolist(),
        "torch_topk": measure.torch_kernels(samples),
        "seconds": round(time.monotonic() - started, 1),
    }
    return Run(samples, manifest)


def _inputs(case: Case, seed: int, flush: torch.Tensor) -> list[torch.Tensor]:
    w = case.workload
    torch.manual_seed(seed)
    inputs = [flush.new_empty(w.shape, dtype=w.dtype) for _ in range(timing.inputs_needed(w.input_bytes))]
    for x in inputs:
        fill(x, w, case.distribution)
    return inputs


def _measure(
    case: Case, inputs: list[torch.Tensor], flush: torch.Tensor, outpaced: list[tuple[str, Workload]]
) -> list[Record]:
    w = case.workload
    dropped = {
        name for name, at in outpaced if case.drops_outpaced and at.rows == w.rows and at.n <= w.n and at.k <= w.k
    }
    contestants = [
        dataclasses.replace(contestant, prepare=_sit_out) if contestant.name in dropped else contestant
        for contestant in case.line_up(w, device_of(flush.device))
    ]
    field = [(contestant, inputs[-_inputs_for(contestant, case, inputs) :]) for contestant in contestants]
    observed = case.observe(inputs[-1], w.k)
    records = measure.measure_case(w, case.distribution, case.sorted, field, flush, _BUDGET_S)
    return [record | observed for record in records]


def _too_large(case: Case, device: Device) -> list[Record]:
    return [
        measure.case_record(case.workload, case.distribution, case.sorted, contestant) | measure.TOO_LARGE
        for contestant in case.line_up(case.workload, device)
    ]


def _sit_out(workload: Workload, sorted: bool, x: torch.Tensor) -> tuple[Call, str]:
    raise UnsupportedError("not timed: it was outpaced on a smaller case")


def _inputs_for(contestant: Contestant, case: Case, inputs: list[torch.Tensor]) -> int:
    x = inputs[-1]
    synchronize = torch.get_device_module(x.device).synchronize
    with measure.noting({}):  # capturing meets a refusal or failure again, and records it
        call, _ = contestant.prepare(case.workload, case.sorted, x)
        taken = []
        for _turn in range(3):  # the first may compile
            synchronize()
            started = time.perf_counter()
            call(x)
            synchronize()
            taken.append(time.perf_counter() - started)
        return len(inputs) if min(taken) < _SLOW_S else clamp(round(_REPLAY_S / min(taken)), 1, len(inputs))
    return 1


def _outpaced(records: list[Record]) -> list[str]:
    """The variants that were both slow, and far slower than the engine."""
    timed = itertools.groupby((r for r in records if r["status"] == "ok"), lambda r: (r["role"], r["contestant"]))
    medians = {who: statistics.median(record["microseconds"] for record in own) for who, own in timed}
    limit = max(OUTPACED_US, OUTPACED_FACTOR * medians.get(("engine", "topklab"), 0))
    return [name for (role, name), taken in medians.items() if role == "variant" and taken > limit]
