"""Where a notebook's profile comes from: measured now, recorded in data/, or in the user's own file."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd
import torch

from topklab.calls.arguments import as_int
from topklab.lab.bench import sources
from topklab.lab.bench.measure import gpu
from topklab.lab.check.faults import is_exact
from topklab.lab.check.report import Report
from topklab.lab.display import Prose, listed
from topklab.lab.profile.function import load_profile, profile
from topklab.lab.profile.result import Profile
from topklab.ops.topk.function import topk

_SUFFIX = ".json.gz"


class Case(NamedTuple):
    """The top k of `rows` rows, each of n normal float32 values."""

    rows: int
    n: int
    k: int
    seed: int

    def __str__(self) -> str:
        """The same words as `Profile.problem`, so that a stored profile can be matched with its case."""
        return f"top {self.k:,} of {self.rows:,} x {self.n:,} float32"


class SourcedProfile(NamedTuple):
    """A profile, with the sentences that tell a reader where it comes from."""

    profile: Profile
    provenance: Prose


def checked_case(rows: int, n: int, k: int, seed: int, max_k: int) -> Case:
    case = Case(as_int("rows", rows), as_int("n", n), as_int("k", k), as_int("seed", seed))
    if case.rows < 1 or not 1 <= case.k <= min(case.n, max_k):
        raise ValueError(f"rows must be at least 1, and k from 1 to n and at most {max_k}; got {rows=}, {n=} and {k=}")
    return case


def obtain_profile(
    study: str,
    case: Case,
    variants: Sequence[Any],
    run: str,
    save_to: str,
    counters: bool = False,
    notes: Mapping[str, str] | None = None,
) -> SourcedProfile:
    """`run` is as for a timed study. A live profile gets `notes` added to its own."""
    if not sources.is_live(run):
        return _stored(study, case, run)
    device = gpu()
    x = torch.randn(case.rows, case.n, device=device, generator=torch.Generator(device).manual_seed(case.seed))
    for variant in variants:
        if not is_exact(x, *topk(x, case.k, variant=variant)):
            raise ValueError(f"{getattr(variant, 'name', variant)} is wrong on the {case}, so its time means nothing")
    fresh = profile(x, case.k, variants=variants, counters=counters)
    fresh = dataclasses.replace(fresh, notes={**fresh.notes, **(notes or {})})
    if save_to:
        fresh.save(save_to)
    return SourcedProfile(fresh, Prose(f"The checks and the profile ran live on an {fresh.device}."))


def phases_side_by_side(profile: Profile, names: Sequence[str]) -> pd.DataFrame:
    """The `microseconds` of each `phase` in each of these variants. A phase that one of them lacks takes 0 there."""
    order: list[str] = []
    for name in names:
        own = list(dict.fromkeys(profile.phases.phase[profile.phases.variant == name]))
        place = len(order)
        for phase in reversed(own):  # A new phase goes just before the one that follows it, so all keep their order.
            if phase in order:
                place = order.index(phase)
            else:
                order.insert(place, phase)
    every_pair = pd.MultiIndex.from_product([order, names], names=["phase", "variant"])
    sums = profile.phases.groupby(["phase", "variant"]).microseconds.sum()
    return sums.reindex(every_pair, fill_value=0.0).reset_index()


def check_sentence(report: Report) -> str:
    """The outcome of `topklab.check`, in one sentence."""
    ran = [trial for trial in report.trials if trial.case]
    where = "on the GPU" if report.device.type == "cuda" else "in the emulator"
    if report.passed:
        return f"{report.name} is right on all {len(ran)} inputs that it ran {where}."
    if not report.failures:
        return f"{report.name} refused too many inputs to pass the check."
    failed = sum(bool(trial.broken) for trial in ran)
    return f"{report.name} fails on {failed} of the {len(ran)} inputs that it ran {where}, with {listed(report.kinds)}."


def _stored(study: str, case: Case, run: str) -> SourcedProfile:
    path = sources.stored_path(run, sources.recordings(study, _SUFFIX))
    stored = load_profile(path)
    if not stored.measured:
        raise ValueError(f"{path} has no times, because it was made without a GPU")
    sentences = [
        "The checks ran live." if torch.cuda.is_available() else "This machine has no GPU, so the checks ran emulated.",
        f"The times are recorded ones: {path.name}, measured on an {stored.device}.",
    ]
    if stored.problem != str(case):
        sentences.append(f"They are for the {stored.problem}, since rows, n and k apply to live runs only.")
    return SourcedProfile(stored, Prose(" ".join(sentences)))
