"""What the landscape study measures. Each part is a regime of the run, with its own shapes and contestants.

- `grid`: everyone, with sorted results.
- `unsorted`: the engine and the peers on the same shapes, since most peers do not sort.
- `gate`: PyTorch's CuTe DSL kernels, our versions of them and aten, on both sides of PyTorch's gate.
- `experts`: Triton's `triton_kernels.topk`, our `streaming` and `route`, on the shapes of expert routing.
"""

import torch

from topklab.dispatch.registry import DEFAULT
from topklab.lab.bench import contestants
from topklab.lab.bench.contestants import PEERS, Contestant
from topklab.lab.bench.settings import Names, Settings, sizes, words
from topklab.lab.bench.sweep import Case
from topklab.lab.bench.workloads import Call, Result, Workload, parse
from topklab.ops.route.function import route

MAX_ELEMENTS = 1 << 26  # The input of a larger cell would be most of the run's time.

GATED = ("register", "radix", "radix_deterministic")  # PyTorch's gate chooses among these kernels.
OURS = {kernel: kernel for kernel in GATED}
PYTORCHS = {kernel: f"torch_{kernel}" for kernel in GATED}
# PyTorch's kernels write int32 indices, so inside torch.topk a second kernel widens them. Judging the gate by the
# first kernel alone would flatter it.
PYTORCHS_WIDENED = {kernel: f"{name}_int64" for kernel, name in PYTORCHS.items()}

# Layers of 32, 128 and 256 experts, as in gpt-oss and DeepSeek-V3, and one wider. Each has a batch of decoding and
# one of prefill.
_EXPERT_LAYERS = ("32,k=4,dtype=bf16", "128,k=4,dtype=bf16", "256,k=8", "1024,k=16,dtype=bf16")
_EXPERT_WORKLOADS = [f"{tokens}x{layer}" for tokens in (64, 16384) for layer in _EXPERT_LAYERS]


def list_cases(
    rows: Names = "1 16 256 4096 65536",
    lengths: Names = "256 2048 16384 131072 1048576",
    ks: Names = "8 64 512",
    variants: Names = "all",
    peers: Names = "all",
    gate_rows: Names = "4 64 132 512 16384",
    gate_lengths: Names = "64 128 256 512 2048 4096 16384 32768 131072 1048576",
    gate_ks: Names = "16 32 64 128 256 512 1024",
    expert_workloads: Names = "standard",
) -> list[Case]:
    """Everyone on a grid of fp32 rows, then the published kernels beside our versions of them.

    Args:
        rows, lengths, ks: the axes of the first grid. A grid keeps the cells with k < n and at most 2^26 elements.
        variants, peers: who is timed on it, beside the engine, torch and the floor.
        gate_rows, gate_lengths, gate_ks: the axes of the second grid. By default it has the gate's own edges, where a
            gate is likeliest to be wrong: the H100's 132 SMs as a row count, and the least n for each k.
        expert_workloads: shapes such as `16384x128,k=4,dtype=bf16` for expert routing, or `standard`.
    """
    settings = Settings.of(variants=variants, peers=peers)
    everyone = contestants.line_up([name for name in settings.variants if name != DEFAULT.name], settings.peers)
    engine_and_peers = contestants.line_up([], settings.peers)
    gated = [
        one for one in contestants.line_up(GATED, ["torch", *PYTORCHS.values()]) if one.role in ("variant", "peer")
    ]
    gated += [_widened(kernel) for kernel in GATED]
    routers = [*contestants.line_up(["streaming"], ["torch", "triton_kernels"]), Contestant("route", "variant", _route)]

    axes = sizes("rows", rows), sizes("lengths", lengths), sizes("ks", ks)
    gate_axes = sizes("gate_rows", gate_rows), sizes("gate_lengths", gate_lengths), sizes("gate_ks", gate_ks)
    experts = dict.fromkeys(
        parse(text, "experts")
        for word in words(expert_workloads)
        for text in (_EXPERT_WORKLOADS if word == "standard" else [word])
    )
    return [
        *(Case(workload, lambda *_: everyone, drops_outpaced=True) for workload in _grid("grid", *axes)),
        *(Case(workload, lambda *_: engine_and_peers, sorted=False) for workload in _grid("unsorted", *axes)),
        *(Case(workload, lambda *_: gated) for workload in _grid("gate", *gate_axes)),
        *(Case(workload, lambda *_: routers, sorted=False) for workload in experts),
    ]


def _grid(regime: str, rows: list[int], lengths: list[int], ks: list[int]) -> list[Workload]:
    grid = [Workload(regime, m, n, k) for m in rows for n in lengths for k in ks if k < n and m * n <= MAX_ELEMENTS]
    if not grid:
        raise ValueError(f"no cell of the {regime} has k < n and at most {MAX_ELEMENTS} elements")
    return grid


def _widened(kernel: str) -> Contestant:
    """One of PyTorch's kernels as torch.topk runs it, with the conversion of its indices to int64."""

    def prepare(workload: Workload, sorted: bool, x: torch.Tensor) -> tuple[Call, str]:
        run_kernel, title = PEERS[PYTORCHS[kernel]].prepare(workload, sorted, x)

        def call(x: torch.Tensor) -> Result:
            result = run_kernel(x)
            assert result is not None
            values, indices = result
            return values, indices.long()

        return call, f"{title}, then a conversion to int64"

    return Contestant(PYTORCHS_WIDENED[kernel], "peer", prepare, needs_gpu=True)


def _route(workload: Workload, sorted: bool, x: torch.Tensor) -> tuple[Call, str]:
    """With raw scores, its weights are the winners' values, which can be checked bit for bit."""

    def call(x: torch.Tensor) -> Result:
        routing = route(x, workload.k, scores="raw")
        return routing.weights, routing.indices

    return call, "topklab.route with raw scores"
