"""Where the heuristics study gets its times. `topklab record heuristics` records them without a notebook."""

from collections.abc import Callable, Sequence

from topklab.lab.bench import sources
from topklab.lab.bench.measure import Progress, no_progress
from topklab.lab.bench.sweep import Case


def obtain(
    cases: Sequence[Case],
    run: str = "auto",
    seed: int = 0,
    save_to: str = "",
    progress: Callable[[], Progress] = lambda: no_progress,
) -> sources.Sourced:
    """The cases, measured now or taken from a stored run: `.run` has the samples, and `.provenance` their origin.

    `run` is `live`, a recording such as `h100`, a file's path, or `auto`, which is live if there is a GPU.
    """
    return sources.obtain_cases("heuristics", cases, run, seed, save_to, progress)
