"""Checks and times `sample`, `logprobs` and the published samplers. `topklab measure --operator sample` runs this."""

import dataclasses
import functools
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from topklab.core.errors import require
from topklab.lab.bench import contestants, timing
from topklab.lab.bench import measure as measuring
from topklab.lab.bench.contestants import Contestant
from topklab.lab.bench.loop import Entry, Outcome, check_then_time, enter
from topklab.lab.bench.manifest import manifest_of
from topklab.lab.bench.peers import samplers
from topklab.lab.bench.records import TOO_LARGE, Record, case_record, sample_records, table_of
from topklab.lab.bench.runs import Run
from topklab.lab.bench.settings import Names, Settings, known, words
from topklab.lab.bench.workloads import Call, Workload
from topklab.lab.studies.sampling import cases
from topklab.lab.studies.sampling.cases import Case
from topklab.lab.studies.sampling.judges import LogprobsJudge, TokenJudge
from topklab.ops.sample.function import logprobs, sample
from topklab.runtime.devices import device_of

PEERS = (*samplers.NAMES, "torch")
_BUDGET_S = 0.004  # of samples, per entry and case


class Entered(NamedTuple):
    contestant: Contestant
    entry: Entry


def settings_of(workloads: Names = (), distributions: Names = (), peers: Names = (), seed: int = 0) -> Settings:
    """By default the study's shapes on both kinds of logits, beside torch. Unknown names raise ValueError."""
    return dataclasses.replace(
        Settings.of(seed=seed),
        workloads=tuple(cases.shapes(workloads)),
        distributions=known("distribution", words(distributions) or ["all"], cases.LOGITS),
        peers=known("peer", ["torch", *words(peers)], PEERS),
    )


def measure(settings: Settings, progress: measuring.Progress = measuring.no_progress, commit: str | None = None) -> Run:
    """Every mode on every shape, on the current GPU. The column `regime` names the mode."""
    where, started = measuring.gpu(), time.monotonic()
    require("pandas", "measure")
    manifest, total = manifest_of(settings, where, commit), len(settings.workloads)
    records: list[Record] = []
    flush = timing.flush_buffer()
    with torch.random.fork_rng([where] if where.type == "cuda" else []):
        for done, shape in enumerate(settings.workloads):
            progress(done, total, str(shape))
            torch.manual_seed(settings.seed)
            for case in cases.cases_of(shape, where):
                try:
                    records += list(_measure_case(case, settings, flush))
                except torch.OutOfMemoryError:
                    for name in settings.distributions:
                        records += sample_records(case_record(case.workload, name, False, _ours(case)), TOO_LARGE)
    progress(total, total, "done")
    return Run(table_of(records), manifest | {"torch_topk": {}, "seconds": round(time.monotonic() - started, 1)})


def _measure_case(case: Case, settings: Settings, flush: Tensor) -> Iterator[Record]:
    """The graphs are captured once. Each kind of logits then overwrites their inputs."""
    w = case.workload
    inputs = [flush.new_empty(w.shape, dtype=w.dtype).normal_() for _ in range(timing.inputs_needed(w.input_bytes))]
    capture = functools.partial(timing.Replay, inputs=inputs, flush=flush)
    field = [_ours(case)]
    if w.regime in cases.CONTESTED_MODES:
        field += [way for name in settings.peers for way in _ways_of(name, case)]
    entered = [Entered(contestant, enter(contestant, w, False, inputs[0], capture)) for contestant in field]
    written = w if w.regime == cases.LOGPROBS else dataclasses.replace(w, k=1)
    entered.append(Entered(contestants.FLOOR, enter(contestants.FLOOR, written, False, inputs[0], capture)))

    for distribution in settings.distributions:
        torch.manual_seed(settings.seed + 1)  # The seed itself gave the temperatures.
        for x in inputs:
            x.copy_(cases.LOGITS[distribution](x))
        judge = (LogprobsJudge if w.regime == cases.LOGPROBS else TokenJudge)(inputs[-1], case)
        outcomes = check_then_time([each.entry for each in entered], judge, _BUDGET_S)
        for (contestant, entry), outcome in _without_slower_ways(entered, outcomes):
            yield from sample_records(case_record(w, distribution, False, contestant), outcome, entry.implementation)


def _without_slower_ways(entered: Sequence[Entered], outcomes: Sequence[Outcome]) -> list[tuple[Entered, Outcome]]:
    """Of each contestant's right ways only the fastest stays. Every way that has no time stays too, with its reason."""
    pairs = list(zip(entered, outcomes, strict=True))
    medians = {i: statistics.median(outcome.microseconds) for i, outcome in enumerate(outcomes) if outcome.microseconds}
    fastest: dict[str, int] = {}
    for i in sorted(medians, key=medians.__getitem__):
        fastest.setdefault(entered[i].contestant.name, i)
    return [pair for i, pair in enumerate(pairs) if i not in medians or i in fastest.values()]


def _ours(case: Case) -> Contestant:
    w = case.workload
    seeds = positions = torch.arange(w.rows, device=case.temperature.device)
    keywords: dict[str, Any] = {"temperature": case.temperature, "top_k": case.top_k, "top_p": case.top_p}
    keywords |= {"seed": seeds, "offset": positions}

    def prepare(*_: object) -> tuple[Call, str]:
        if w.regime == cases.LOGPROBS:
            return lambda x: logprobs(x, w.k, temperature=case.temperature), "topklab.logprobs"
        return lambda x: (None, sample(x, **keywords)), "topklab.sample"

    return Contestant("topklab", "engine", prepare, whole_contract=True)


def _ways_of(name: str, case: Case) -> list[Contestant]:
    """A contestant for each of the peer's ways. If the peer cannot run, there is one, which says why."""

    def contestant(title: str, draw: Callable[[Tensor], Tensor]) -> Contestant:
        return Contestant(name, "peer", lambda *_: (lambda x: (None, draw(x)), title))

    def refuse(reason: Exception, *_: object) -> tuple[Call, str]:
        raise reason

    request = samplers.Draw(case.workload, case.temperature, float(case.top_p))
    if name == "torch":
        title = f"our code in plain torch, which sorts for top-p (torch=={torch.__version__})"
        return [contestant(title, functools.partial(_by_sorting, request))]
    try:
        ways = samplers.WAYS[name](request, device_of(case.temperature.device))
    except Exception as error:
        return [Contestant(name, "peer", functools.partial(refuse, error))]
    return [contestant(title, draw) for title, draw in ways.items()]


def _by_sorting(request: samplers.Draw, x: Tensor) -> Tensor:
    """The usual sampler in torch. It draws by an exponential race, because torch.multinomial waits for the GPU."""
    w: Workload = request.workload
    x = x / request.temperatures[:, None]
    if request.top_p < 1:
        descending, order = x.sort(descending=True)
        if w.k:
            descending[:, w.k :] = -torch.inf
        probs = descending.softmax(1)
        x.scatter_(1, order, descending.masked_fill_(probs.cumsum(1) - probs >= request.top_p, -torch.inf))
    probs = x.softmax(1)
    return (probs / torch.empty_like(probs).exponential_()).argmax(1)
