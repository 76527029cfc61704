"""Where the datacenter study gets its times. `topklab record datacenter` records them without a notebook."""

from collections.abc import Callable, Sequence

from topklab.lab.bench import sources
from topklab.lab.bench.measure import Progress, no_progress
from topklab.lab.bench.runs import Run
from topklab.lab.bench.settings import Names, words
from topklab.lab.bench.sweep import Case
from topklab.lab.display import Prose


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
    return sources.obtain_cases("datacenter", cases, run, seed, save_to, progress)


def with_recordings(first: sources.Sourced, cases: Sequence[Case], names: Names) -> tuple[list[Run], Prose]:
    """The first run, followed by the named recordings or files that are of other GPUs, and where each comes from."""
    runs, notes = [first.run], [*first.provenance.paragraphs]
    for name in words(names):
        try:
            other = obtain(cases, name)
        except ValueError as error:
            notes.append(f"{name} is not shown beside it: {error}.")
            continue
        if all(other.run.manifest["gpu"]["name"] != run.manifest["gpu"]["name"] for run in runs):
            runs.append(other.run)
            notes += [f"Beside it: {' '.join(other.provenance.paragraphs)}"]
    return runs, Prose(*notes)
