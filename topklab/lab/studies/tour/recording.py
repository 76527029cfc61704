"""The times that the tour shows on a machine without a GPU."""

import pandas as pd

from topklab.lab.bench import sources
from topklab.lab.bench.runs import Run

_RECORDED_CASE = "workload == '64x50257,k=50' and distribution == 'logits' and sorted"


def recorded_samples() -> pd.DataFrame:
    """The tour's case in the recorded H100 run, shaped as `topklab.bench` returns it."""
    run = Run.load(sources.recordings("speed")["h100"])
    samples = run.samples.query(_RECORDED_CASE)
    samples = samples[samples.contestant.isin(["topklab", "torch", "floor"])]
    return samples.assign(timing="cold", device=f"{run.manifest['gpu']['name']} (recorded)")
