"""Times `route` on this machine's GPU."""

import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from topklab.lab.bench.floor import Floor
from topklab.lab.bench.timing import Replay, burst_microseconds, flush_buffer, inputs_needed
from topklab.lab.bench.workloads import Workload
from topklab.lab.studies.routing.cases import DEEPSEEK_V3, FEW_ROWS, GPT_OSS, ROWS, Call, deepseek_v3, gpt_oss
from topklab.ops.route.function import route
from topklab.ops.route.layer import Batch, Router
from topklab.ops.route.tiles.launch import backward
from topklab.ops.topk.function import topk

_MAX_TIED_ROWS = 4  # torch.topk may settle a tie between two biased scores either way


class LayerTimes(NamedTuple):
    """Median microseconds per call on one layer. `eager` is the reference in plain torch."""

    route: float
    eager: float
    floor: float
    few_rows_route: float
    few_rows_eager: float
    python_loop_route: float  # wall time on few rows; all but these two are device times
    python_loop_eager: float
    streaming_topk: float
    torch_topk: float
    with_counts: float
    all_tied: float
    backward: float


def record() -> tuple[LayerTimes, LayerTimes]:
    """The times of gpt-oss's layer and of DeepSeek-V3's."""
    torch.manual_seed(0)
    return _measure(GPT_OSS, *gpt_oss()), _measure(DEEPSEEK_V3, *deepseek_v3())


def _measure(layer: Router, options: dict[str, Any], eager: Call) -> LayerTimes:
    workload = Workload("short", ROWS, layer.experts, layer.k, layer.dtype)
    flush = flush_buffer()
    many = [
        torch.randn(workload.shape, device="cuda").to(layer.dtype) for _ in range(inputs_needed(workload.input_bytes))
    ]
    few = [x[:FEW_ROWS] for x in many]

    def ours(x: torch.Tensor, **more: Any) -> Any:
        return route(x, layer.k, **options | more)

    def us(call: Call, inputs: Sequence[torch.Tensor] = many) -> float:
        return statistics.median(Replay(call, inputs, flush).samples(budget_s=0.05))

    weights, indices, *_ = ours(many[0])
    chosen, expected = (many[0].gather(1, experts).sort().values for experts in (indices, eager(many[0])[1]))
    if (chosen != expected).any(1).sum() > _MAX_TIED_ROWS:
        raise RuntimeError(f"route and the eager reference choose different logits for {layer}")

    def backward_kernel(x: torch.Tensor) -> None:
        backward(layer, Batch(x)).run(weights, indices, x, None, None, None, torch.empty_like(x))

    no_bias = {"bias": torch.zeros_like(options["bias"])} if "bias" in options else {}
    return LayerTimes(
        route=us(ours),
        eager=us(eager),
        floor=us(Floor(workload, many[0].device)),
        few_rows_route=us(ours, few),
        few_rows_eager=us(eager, few),
        python_loop_route=burst_microseconds(lambda: ours(few[0]))[1],
        python_loop_eager=burst_microseconds(lambda: eager(few[0]), calls=20)[1],
        streaming_topk=us(lambda x: topk(x, layer.k, variant="streaming")),
        torch_topk=us(lambda x: x.topk(layer.k)),
        with_counts=us(lambda x: ours(x, counts=True)),
        all_tied=us(lambda x: ours(x, **no_bias), [torch.ones_like(x) for x in many]),
        backward=us(backward_kernel),
    )
