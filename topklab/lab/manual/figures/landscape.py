"""Figures from the landscape study."""

from topklab.lab.bench.results import entries_of
from topklab.lab.display import Table
from topklab.lab.manual.figures import recordings
from topklab.lab.studies.landscape import Landscape

# Cells of the study's grid, as (rows, n, k), that show where each design is at its best and at its worst.
_CELLS = ((65536, 256, 8), (4096, 2048, 64), (4096, 16384, 8), (4096, 16384, 64), (256, 131072, 512), (1, 1048576, 8))


def variant_times(gpu: str) -> list[object]:
    """Our variants beside torch and the floor."""
    entries = entries_of(recordings.load("landscape", gpu))
    shown = entries[entries.role.isin(["engine", "variant", "floor"]) | (entries.contestant == "torch")]
    timed = shown[(shown.regime == "grid") & (shown.status == "ok")]
    labels = {"topklab": "`sieve`", "torch": "`torch.topk`", "floor": "Floor"}
    rows = []
    for name in shown.contestant[shown.regime == "grid"].unique():
        times = timed[timed.contestant == name].set_index(["rows", "n", "k"]).microseconds
        rows.append([labels.get(name, f"`{name}`"), *(f"{times[c]:.0f}" if c in times.index else "" for c in _CELLS)])
    header = ["µs per call", *(f"{count} x {n}, k={k}" for count, n, k in _CELLS)]
    return [Table(header, rows), recordings.origin("landscape", gpu)]


def against_pytorch(gpu: str) -> list[object]:
    """PyTorch's own kernels: its gate, the cost of determinism, and our versions' speed over theirs."""
    study = Landscape(recordings.load("landscape", gpu))
    claims = f"{study.gate_in_words().paragraphs[0]} {study.cost_in_words().paragraphs[0]}"
    return [claims, study.versions_table(), recordings.origin("landscape", gpu)]
