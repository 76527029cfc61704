"""Where the sampling study gets its data. `topklab record sampling` records it without a notebook."""

import time
from collections.abc import Callable

import pandas as pd
import torch

from topklab.lab.bench import measure, sources
from topklab.lab.bench.records import table_of
from topklab.lab.bench.runs import Run
from topklab.lab.bench.settings import Names, words
from topklab.lab.studies.sampling import decoding, draws, timings


def record(seed: int = 0, workloads: Names = (), progress: measure.Progress = measure.no_progress) -> Run:
    """The times beside every peer, and those of a decode step. The manifest's `draws` has the distribution's tests."""
    settings = timings.settings_of(workloads, peers="all", seed=seed)
    where, started = measure.gpu(), time.monotonic()
    measure.refuse_override(where)
    tests = draws.measure(where, seed)
    run = timings.measure(settings, progress)
    with torch.random.fork_rng([where] if where.type == "cuda" else []):
        torch.manual_seed(seed)
        steps = table_of(decoding.measure(where))
    manifest = run.manifest | {"draws": tests, "seconds": round(time.monotonic() - started, 1)}
    return Run(pd.concat([run.samples, steps], ignore_index=True), manifest)


def obtain(
    workloads: Names = (),
    run: str = "auto",
    seed: int = 0,
    save_to: str = "",
    progress: Callable[[], measure.Progress] = lambda: measure.no_progress,
) -> sources.Sourced:
    """The study, measured now or taken from a stored run: `.run` has the samples, and `.provenance` their origin.

    `run` is `live`, a recording such as `h100`, a file's path, or `auto`, which is live if there is a GPU.
    `workloads` are shapes for a live run, in place of the study's own.
    """
    if sources.is_live(run):
        return sources.measured(record(seed, workloads, progress()), save_to)
    if words(workloads):
        raise ValueError("workloads is for a live run, which needs a GPU; a stored run is shown whole")
    return sources.obtain("sampling", run, seed=seed)
