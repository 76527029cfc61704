"""Where a notebook's timings come from: measured now, recorded in data/, or in the user's own file."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from topklab.lab.assets import DATA
from topklab.lab.bench.measure import Progress, measure, no_progress
from topklab.lab.bench.runs import Run
from topklab.lab.bench.settings import Names, Settings, words
from topklab.lab.bench.sweep import Case, sweep
from topklab.lab.bench.workloads import GROUPS, parse
from topklab.lab.display import Prose

_USUAL_RECORDING = "h100"


class Sourced(NamedTuple):
    """A run, with the sentences that tell a reader where it comes from."""

    run: Run
    provenance: Prose


def recordings(study: str, suffix: str = ".parquet") -> dict[str, Path]:
    """The recordings of a study that come with topklab, by names such as `h100`."""
    paths = sorted(DATA.glob(f"{study}-*{suffix}"))
    return {path.name.removeprefix(f"{study}-").removesuffix(suffix): path for path in paths}


def stored_path(run: str, known: dict[str, Path]) -> Path:
    """The file that a `run` which is not live stands for, given the study's recordings."""
    name = _USUAL_RECORDING if run == "auto" else run
    path = known.get(name) or Path(name).expanduser()
    if not path.is_file():
        raise ValueError(f"run {name!r} is not a file, nor any of {', '.join(['auto', 'live', *known])}")
    return path


def obtain(
    study: str,
    run: str = "auto",
    *,
    workloads: Names = (),
    distributions: Names = (),
    variants: Names = (),
    peers: Names = (),
    seed: int = 0,
    save_to: str = "",
    progress: Callable[[], Progress] = lambda: no_progress,
) -> Sourced:
    """Measure a run now, or load a stored one.

    Args:
        run: `live`, the name of a recording, a file's path, or `auto`. That is live with a GPU, and else the H100's.
        workloads, distributions, variants, peers: what a live run measures, or which part of a stored run is kept.
        save_to: a Parquet file for the samples of a live run.
        progress: makes the progress display. It is called only if there is something to measure.
    """
    settings = Settings.of(workloads, distributions, variants, peers, seed)
    if is_live(run):
        return measured(measure(settings, progress()), save_to)

    path = stored_path(run, recordings(study))
    stored = Run.load(path)
    if words(workloads):
        stored = _only(stored, "workload", [str(workload) for workload in settings.workloads], words(workloads))
    if words(distributions):
        stored = _only(stored, "distribution", [*settings.distributions], words(distributions))
    if words(variants) or words(peers):
        chosen = [*settings.variants, *settings.peers, "topklab", "floor"]
        stored = _only(stored, "contestant", chosen, words(variants) + words(peers))
    why = "This machine has no GPU, so this is" if run == "auto" else "This is"
    note = "The parameter seed applies to live runs only." if seed not in (0, stored.manifest["seed"]) else ""
    return Sourced(stored, _provenance(f"{why} a recorded run, not a live one: {path.name}, measured", stored, note))


def obtain_cases(
    study: str,
    cases: Sequence[Case],
    run: str = "auto",
    seed: int = 0,
    save_to: str = "",
    progress: Callable[[], Progress] = lambda: no_progress,
) -> Sourced:
    """These cases, measured now or taken from a stored run. The other arguments are those of `obtain`."""
    if is_live(run):
        return measured(sweep(cases, seed, progress()), save_to)
    stored, provenance = obtain(study, run, seed=seed)
    keys = stored.samples.set_index(["regime", "workload", "distribution"]).index
    asked = {case.key for case in cases}
    missing = len(asked - set(keys))
    if missing == len(asked):
        raise ValueError(f"the stored run has none of these cases of the {study} study; measuring them needs a GPU")
    note = f"It lacks {missing} of the {len(asked)} cases that the parameters name." if missing else ""
    kept = Run(stored.samples[keys.isin(asked)], stored.manifest)
    return Sourced(kept, Prose(*provenance.paragraphs, note))


def is_live(run: str) -> bool:
    return run == "live" or (run == "auto" and torch.cuda.is_available())


def measured(fresh: Run, save_to: str) -> Sourced:
    if save_to:
        fresh.save(Path(save_to))
    return Sourced(fresh, _provenance("Measured live, as this page was made,", fresh))


def _only(run: Run, column: str, kept: list[str], asked: list[str]) -> Run:
    """The samples whose `column` is in `kept`. The run must have each name in `asked`, but only part of a group."""
    there = set(run.samples[column])
    missing = [name for name in asked if name not in GROUPS and _canonical(column, name) not in there]
    if missing or not there & set(kept):
        raise ValueError(f"the recorded run has no {column} {', '.join(missing or asked)}; measuring it needs a GPU")
    return Run(run.samples[run.samples[column].isin(kept)], run.manifest)


def _canonical(column: str, name: str) -> str:
    return str(parse(name)) if column == "workload" else name


def _provenance(opening: str, run: Run, note: str = "") -> Prose:
    manifest, versions = run.manifest, run.manifest["versions"]
    kernels = " and ".join(f"{name} in {count} cases" for name, count in manifest["torch_topk"].items())
    return Prose(
        f"{opening} on an {manifest['gpu']['name']} on {manifest['created'][:10]}.",
        f"Driver {manifest['driver']}, CUDA {versions['cuda']}, torch {versions['torch']}, topklab "
        f"{versions['topklab']} at commit {manifest['commit'] or 'unknown'}, seed {manifest['seed']}. "
        f"torch.topk ran {kernels or 'in no case'}.",
        note,
    )
