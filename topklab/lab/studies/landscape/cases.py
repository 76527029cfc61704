"""What the landscape study measures: a grid of shapes for everyone, and a second grid around the published gate."""

from topklab.dispatch.registry import DEFAULT
from topklab.lab.bench import contestants
from topklab.lab.bench.settings import Names, Settings, sizes
from topklab.lab.bench.sweep import Case
from topklab.lab.bench.workloads import Workload

MAX_ELEMENTS = 1 << 26  # of the input of one cell
GATED = ("register", "radix", "radix_deterministic")  # the variants that the published gate chooses among


def list_cases(
    rows: Names = "1 16 256 4096 65536",
    lengths: Names = "256 2048 16384 131072 1048576",
    ks: Names = "8 64 512",
    variants: Names = "all",
    peers: Names = "cub_batched cub_device",
    gate_rows: Names = "4 64 512",
    gate_lengths: Names = "64 256 2048 16384 131072 1048576",
    gate_ks: Names = "16 32 64 128 256 512 1024",
) -> list[Case]:
    """Everyone on a grid of fp32 rows, then the CuTe DSL kernels against torch on both sides of their gate.

    Args:
        rows, lengths, ks: the axes of the first grid. A grid keeps the cells with k < n and at most 2^26 elements.
        variants, peers: who is timed on it, beside the engine, torch and the floor.
        gate_rows, gate_lengths, gate_ks: the axes of the second grid.
    """
    settings = Settings.of(variants=variants, peers=peers)
    everyone = contestants.line_up([name for name in settings.variants if name != DEFAULT.name], settings.peers)
    gated = [c for c in contestants.line_up(GATED, ["torch"]) if c.role in ("variant", "peer")]
    grid = _grid("grid", sizes("rows", rows), sizes("lengths", lengths), sizes("ks", ks))
    gate = _grid("gate", sizes("gate_rows", gate_rows), sizes("gate_lengths", gate_lengths), sizes("gate_ks", gate_ks))
    return [
        *(Case(workload, lambda *_: everyone, drops_outpaced=True) for workload in grid),
        *(Case(workload, lambda *_: gated) for workload in gate),
    ]


def _grid(regime: str, rows: list[int], lengths: list[int], ks: list[int]) -> list[Workload]:
    grid = [Workload(regime, m, n, k) for m in rows for n in lengths for k in ks if k < n and m * n <= MAX_ELEMENTS]
    if not grid:
        raise ValueError(f"no cell of the {regime} has k < n and at most {MAX_ELEMENTS} elements")
    return grid
