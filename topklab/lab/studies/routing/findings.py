"""The times of `route`, as a Markdown table."""

from topklab.lab.studies.routing.cases import FEW_ROWS, ROWS
from topklab.lab.studies.routing.recording import LayerTimes


def markdown(layers: tuple[LayerTimes, LayerTimes]) -> str:
    """A table with a column for each of the two layers that `record` measured."""
    first, second = map(_cells, layers)
    header = [
        f"| Microseconds per call | {ROWS} x 128, k=4, bf16, defaults | {ROWS} x 256, k=8, fp32, DeepSeek-V3 |",
        "|---|---|---|",
    ]
    return "\n".join(header + [f"| {name} | {first[name]} | {second[name]} |" for name in first])


def _cells(times: LayerTimes) -> dict[str, str]:
    python_loop = f"{times.python_loop_route:.1f} / {times.python_loop_eager:.1f}"
    return {
        "`route`": f"**{times.route:.1f}**",
        "Eager reference": f"{times.eager:.1f} ({times.eager / times.route:.0f}x)",
        "Floor": f"{times.floor:.1f} (`route` takes {times.route / times.floor:.2f}x)",
        "`route` with `counts=True`": f"{times.with_counts:.1f}",
        "`route` when all experts tie": f"{times.all_tied:.1f}",
        "Backward kernel": f"{times.backward:.1f}",
        f"{FEW_ROWS} rows: `route` / eager": f"{times.few_rows_route:.1f} / {times.few_rows_eager:.1f}",
        f"{FEW_ROWS} rows from a Python loop, wall time: `route` / eager": python_loop,
        "Plain top-k: `streaming` / `torch.topk`": f"{times.streaming_topk:.1f} / {times.torch_topk:.1f}",
    }
