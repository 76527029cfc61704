"""Figures from the sampling study. `gpu` names a recording, such as `h100`."""

from topklab.lab.display import Table
from topklab.lab.manual.figures.recordings import load, origin
from topklab.lab.studies.sampling import Sampling


def headline(gpu: str) -> str:
    return _study(gpu).headline()


def speed(gpu: str) -> list[object]:
    study = _study(gpu)
    return [f"{study.headline()} {study.losses()}", study.by_mode(), origin("sampling", gpu)]


def times(gpu: str, rows: str) -> Table:
    return _study(gpu).times(int(rows))


def mixed_and_logprobs(gpu: str) -> Table:
    return _study(gpu).mixed_and_logprobs()


def distribution(gpu: str) -> str:
    return _study(gpu).distribution()


def decode_step(gpu: str) -> list[object]:
    return [_study(gpu).end_to_end(), _study(gpu).steps(), origin("sampling", gpu)]


def _study(gpu: str) -> Sampling:
    return Sampling(load("sampling", gpu))
