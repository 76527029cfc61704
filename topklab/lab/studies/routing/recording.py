"""Times `route` and the published routers on this machine's GPU. `topklab record routing` stores the run."""

import functools
import time
from collections.abc import Callable, Iterator

import torch

from topklab.lab.bench import contestants, measure, timing
from topklab.lab.bench.contestants import Contestant
from topklab.lab.bench.loop import check_then_time, enter
from topklab.lab.bench.manifest import manifest_of
from topklab.lab.bench.records import Record, case_record, sample_records, table_of
from topklab.lab.bench.runs import Run
from topklab.lab.bench.settings import Settings
from topklab.lab.bench.workloads import Call, Workload
from topklab.lab.check.judge import Judge
from topklab.lab.studies.routing import cases
from topklab.lab.studies.routing.cases import Layer
from topklab.lab.studies.routing.contestants import LayerJudge, backward_kernel, eager, everyone, ours

_BUDGET_S = 0.03  # of samples, per contestant and case
_BIAS_DEVIATION = 0.1


def record(seed: int = 0) -> Run:
    """Check and time both layers. The column `regime` names the task: route, counts, backward, topk or python_loop."""
    where, started = measure.gpu(), time.monotonic()
    measure.refuse_override(where)
    manifest = manifest_of(Settings.of(seed=seed), where)
    flush = timing.flush_buffer()
    with torch.random.fork_rng([where] if where.type == "cuda" else []):
        torch.manual_seed(seed)
        samples = table_of([record for layer in cases.LAYERS for record in _measure_layer(layer, flush)])
    manifest |= {
        "workloads": samples.workload.unique().tolist(),
        "distributions": samples.distribution.unique().tolist(),
        "peers": samples.contestant[samples.role == "peer"].unique().tolist(),
        "torch_topk": {},
        "seconds": round(time.monotonic() - started, 1),
    }
    return Run(samples, manifest)


def _measure_layer(layer: Layer, flush: torch.Tensor) -> Iterator[Record]:
    bias = _BIAS_DEVIATION * torch.randn(layer.router.experts, device=flush.device) if layer.has_bias else None
    for rows in cases.BATCHES:
        workload = functools.partial(layer.workload, rows)
        w = workload("route")
        count = timing.inputs_needed(w.input_bytes)
        inputs = [torch.randn(w.shape, device=flush.device).to(w.dtype) for _ in range(count)]
        cold = functools.partial(timing.Replay, inputs=inputs, flush=flush)
        x = inputs[-1]
        judge = LayerJudge(layer, x, bias)
        yield from _measure(everyone(layer, bias), w, x, judge, cold)

        if rows == cases.FEW_ROWS:
            from_python = functools.partial(timing.Eager, x=x)
            pair = [ours(layer, bias), eager(layer, bias)]
            yield from _measure(pair, workload("python_loop"), x, judge, from_python, timing="eager")
        if rows == cases.MANY_ROWS:
            yield from _measure([ours(layer, bias, counts=True)], workload("counts"), x, judge, cold)
            yield from _measure([backward_kernel(layer, bias)], workload("backward"), x, judge, cold)
            plain = contestants.line_up(["streaming"], ["triton_kernels", "torch"])
            yield from _measure(plain, workload("topk"), x, Judge(x, w.k), cold)
            yield from _measure_ties(layer, w, inputs, flush)


def _measure_ties(layer: Layer, w: Workload, inputs: list[torch.Tensor], flush: torch.Tensor) -> list[Record]:
    """All experts tie, which is the worst case of a filter. This overwrites the inputs."""
    for x in inputs:
        x.fill_(1)
    bias = flush.new_zeros(w.n) if layer.has_bias else None
    cold = functools.partial(timing.Replay, inputs=inputs, flush=flush)
    judge = LayerJudge(layer, inputs[-1], bias)
    return _measure([ours(layer, bias)], w, inputs[-1], judge, cold, distribution="equal")


def _measure(
    field: list[Contestant],
    workload: Workload,
    x: torch.Tensor,
    judge: Judge,
    make_timer: Callable[[Call], timing.Timer],
    **columns: str,
) -> list[Record]:
    """The records of one case. `columns` replace those of a cold time on normal values."""
    entries = [enter(contestant, workload, False, x, make_timer) for contestant in field]
    records = []
    for contestant, entry, outcome in zip(field, entries, check_then_time(entries, judge, _BUDGET_S), strict=True):
        case = case_record(workload, "normal", False, contestant) | columns
        records += sample_records(case, outcome, entry.implementation)
    return records
