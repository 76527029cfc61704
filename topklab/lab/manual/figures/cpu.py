"""Figures from the CPU study. `host` names a recording by the GPU of the machine on which it was made."""

from topklab.lab.display import Prose, Table
from topklab.lab.manual.figures import recordings
from topklab.lab.studies.cpu import CpuTimes


def verdict(host: str) -> Prose:
    run = recordings.load("cpu", host)
    cpu, version = run.manifest["cpu"], run.manifest["versions"]["torch"]
    origin = f"Recorded by `topklab record cpu` on an {cpu['machine']} CPU with {cpu['vectors']}, with torch {version}."
    return Prose(*CpuTimes(run).verdict().paragraphs, origin)


def ratios(host: str, regime: str) -> Table:
    return CpuTimes(recordings.load("cpu", host)).ratios(regime)


def small_calls(host: str) -> Table:
    return CpuTimes(recordings.load("cpu", host)).small_calls()
