"""What `route` costs on two well-known layers. `python -m topklab.lab.routing` prints it as a Markdown table."""

import statistics
from collections.abc import Callable, Sequence
from typing import Any

import torch

from topklab.lab.bench.floor import Floor
from topklab.lab.bench.timing import Replay, flush_buffer, inputs_needed
from topklab.lab.bench.workloads import Workload
from topklab.lab.studies.overhead.recording import burst_microseconds
from topklab.ops.route.function import route
from topklab.ops.route.layer import RENORMALIZE_EPSILON, Batch, Router
from topklab.ops.route.tiles.launch import backward
from topklab.ops.topk.function import topk

ROWS, FEW_ROWS = 16384, 64
GPT_OSS = Router(128, 4, torch.bfloat16)
DEEPSEEK_V3 = Router(256, 8, torch.float32, "sigmoid", groups=8, top_groups=4, renormalize=True)
_DEEPSEEK_SCALE = 2.5
_MOST_TIED_ROWS = 4  # torch.topk may settle a tie between two biased scores either way

Call = Callable[[torch.Tensor], Any]


def _gpt_oss() -> tuple[dict[str, Any], Call]:
    """The options of `route`, and the same layer written with torch.topk."""

    def eager(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        values, indices = x.topk(GPT_OSS.k)
        return values.softmax(1), indices

    return {}, eager


def _deepseek_v3() -> tuple[dict[str, Any], Call]:
    layer = DEEPSEEK_V3
    bias = torch.randn(layer.experts, device="cuda") / 10

    def eager(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        scores = x.sigmoid()
        merits = (scores + bias).unflatten(1, (layer.groups, -1))
        groups = merits.topk(2).values.sum(2).topk(layer.top_groups, sorted=False).indices
        dropped = merits.new_ones(merits.shape[:2], dtype=torch.bool).scatter_(1, groups, False)
        indices = merits.masked_fill(dropped[:, :, None], -torch.inf).flatten(1).topk(layer.k, sorted=False).indices
        weights = scores.gather(1, indices)
        return weights / (weights.sum(1, keepdim=True) + RENORMALIZE_EPSILON) * _DEEPSEEK_SCALE, indices

    options = {name: getattr(layer, name) for name in ("scores", "groups", "top_groups", "renormalize")}
    return options | {"bias": bias, "scale": _DEEPSEEK_SCALE}, eager


def _cells(layer: Router, options: dict[str, Any], eager: Call) -> dict[str, str]:
    workload, flush = Workload("short", ROWS, layer.experts, layer.k, layer.dtype), flush_buffer()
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
    if (chosen != expected).any(1).sum() > _MOST_TIED_ROWS:
        raise RuntimeError(f"route and the eager reference choose different logits for {layer}")
    fused, reference, floor = us(ours), us(eager), us(Floor(workload, many[0].device))
    no_bias = {"bias": torch.zeros_like(options["bias"])} if "bias" in options else {}
    pairs = {
        f"{FEW_ROWS} rows: `route` / eager": (us(ours, few), us(eager, few)),
        f"{FEW_ROWS} rows from a Python loop, wall time: `route` / eager": (
            burst_microseconds(lambda: ours(few[0]))[1],
            burst_microseconds(lambda: eager(few[0]), calls=20)[1],
        ),
        "Plain top-k: `streaming` / `torch.topk`": (
            us(lambda x: topk(x, layer.k, variant="streaming")),
            us(lambda x: x.topk(layer.k)),
        ),
    }
    return {
        "`route`": f"**{fused:.1f}**",
        "Eager reference": f"{reference:.1f} ({reference / fused:.0f}x)",
        "Floor": f"{floor:.1f} (`route` takes {fused / floor:.2f}x)",
        "`route` with `counts=True`": f"{us(lambda x: ours(x, counts=True)):.1f}",
        "`route` when all experts tie": f"{us(lambda x: ours(x, **no_bias), [torch.ones_like(x) for x in many]):.1f}",
        "Backward kernel": f"{us(lambda x: backward(layer, Batch(x), indices, weights)):.1f}",
    } | {name: f"{first:.1f} / {second:.1f}" for name, (first, second) in pairs.items()}


def table() -> str:
    torch.manual_seed(0)
    first, second = _cells(GPT_OSS, *_gpt_oss()), _cells(DEEPSEEK_V3, *_deepseek_v3())
    lines = [
        f"On an {torch.cuda.get_device_name()}, with torch {torch.__version__}:\n",
        f"| Microseconds per call | {ROWS} x 128, k=4, bf16, defaults | {ROWS} x 256, k=8, fp32, DeepSeek-V3 |",
        "|---|---|---|",
    ]
    return "\n".join(lines + [f"| {name} | {first[name]} | {second[name]} |" for name in first])


if __name__ == "__main__":
    print(table())
