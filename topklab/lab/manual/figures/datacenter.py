"""Figures from the datacenter study, on the H100's recording with the H200's beside it."""

from functools import cache

from topklab.lab.bench.sources import Sourced
from topklab.lab.display import Prose, Table
from topklab.lab.studies import datacenter
from topklab.lab.studies.datacenter import kernels

_SMALL_K = 16  # The proposal aims at k below 20.


@cache
def _source(gpu: str) -> Sourced:
    return datacenter.obtain(datacenter.list_cases(), gpu)


@cache
def _study() -> datacenter.Datacenter:
    return datacenter.Datacenter([_source("h100").run, _source("h200").run])


def headline() -> str:
    """The README's verdict."""
    study = _study()
    answer = study.verdict().paragraphs[0]
    rows = study.entries[(study.entries.contestant == kernels.AS_PUBLISHED) & (study.entries.k <= _SMALL_K)]
    worst = rows.loc[rows.change.idxmax()]
    return (
        f"**Does its speed-up hold on datacenter GPUs?** {answer} Even at k={worst.k}, it takes up to "
        f"{1 + worst.change:.0f} times as long as CUB on {worst.distribution} input. "
        "We wrote the code from a description; on the H100 its times "
        f"relative to CUB are within {study.deviations.deviation.abs().max():.1%} of the proposal's own code's. "
        "[The study](notebooks/datacenter.ipynb), and [what we would change](docs/atomic.md#what-we-would-change)."
    )


def verdict() -> list[object]:
    return [_study().verdict(), _study().published_table()]


def reproduction() -> Table | Prose:
    return _study().reproduction()


def ladder() -> list[object]:
    steps = _study().ladder
    return [steps.times("float32"), steps.times("float64"), steps.limits()]


def other_inputs(k: str) -> Table:
    return _study().other_inputs(int(k))


def advice() -> str:
    return "\n".join(f"{number}. {point}" for number, point in enumerate(_study().ladder.advice().paragraphs, 1))


def provenance() -> list[object]:
    implementations = _study().entries.query("contestant == @kernels.CUB").implementation
    return [_source("h100").provenance, _source("h200").provenance, f"The baseline is {implementations.iloc[0]}."]
