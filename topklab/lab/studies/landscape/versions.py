"""The published kernels' times beside those of our versions of them."""

import pandas as pd

from topklab.lab.bench.results import mean_ratio
from topklab.lab.display import Prose, Table
from topklab.lab.studies.authors import whose_code
from topklab.lab.studies.landscape.cases import PYTORCHS
from topklab.lab.studies.landscape.grid import CELL
from topklab.lab.studies.wording import shown, slower, span

_ROUTERS = ("triton_kernels", "streaming", "route", "topklab", "torch")


def pair_with_pytorchs(gate_entries: pd.DataFrame) -> pd.DataFrame:
    """A row for each kernel and cell that both implementations ran. `speed_up` is our speed over PyTorch's."""
    timed = gate_entries[gate_entries.status == "ok"]
    ours = timed.assign(kernel=timed.contestant)
    theirs = timed.assign(kernel=timed.contestant.map({name: kernel for kernel, name in PYTORCHS.items()}).astype(str))
    pairs = ours.merge(theirs, on=[*CELL, "workload", "kernel"], suffixes=("", "_pytorch"))
    pairs = pairs[[*CELL, "workload", "kernel", "microseconds", "microseconds_pytorch"]]
    return pairs.assign(speed_up=pairs.microseconds_pytorch / pairs.microseconds)


def pytorch_table(pairs: pd.DataFrame) -> Table | Prose:
    if pairs.empty:
        return Prose("No cell was timed with both PyTorch's own kernel and our version of it.")
    rows = []
    for kernel, own in pairs.groupby("kernel"):
        ends = (own.loc[own.speed_up.idxmin()], own.loc[own.speed_up.idxmax()])
        rows.append(
            [
                kernel,
                len(own),
                slower(own.microseconds_pytorch, own.microseconds).sum(),
                slower(own.microseconds, own.microseconds_pytorch).sum(),
                f"{mean_ratio(own.speed_up):.2f}x",
                *(f"{end.speed_up:.2f}x on {end.workload}" for end in ends),
            ]
        )
    counts = ["cells", "ours is faster in", "PyTorch's is faster in"]
    return Table(["kernel", *counts, "our speed over PyTorch's", "least", "most"], rows)


def router_table(timed: pd.DataFrame) -> Table | Prose:
    """Microseconds on each shape of expert routing. `timed` has those entries that have a time."""
    if timed.empty:
        return Prose("No shape of expert routing was timed.")
    times = _router_times(timed)
    return Table(
        ["tokens x experts", *(f"{name} ({whose_code(name)}), µs" for name in times)],
        ([workload, *(shown(time, ".1f") or "not timed" for time in row)] for workload, *row in times.itertuples()),
    )


def routers_in_words(timed: pd.DataFrame) -> str:
    times = _router_times(timed)
    leads = {name: (times.triton_kernels / times[name]).dropna() for name in ("route", "streaming")}
    parts = [f"our {name} runs at {span(lead, '.1f', 'x')}" for name, lead in leads.items() if len(lead)]
    if not parts:
        return "Triton's own triton_kernels.topk was not timed beside our versions in this run."
    return f"On shapes of expert routing, {' and '.join(parts)} the speed of Triton's own triton_kernels.topk."


def _router_times(timed: pd.DataFrame) -> pd.DataFrame:
    times = timed.pivot(index="workload", columns="contestant", values="microseconds")
    return times.reindex(index=timed.workload.unique(), columns=list(_ROUTERS))
