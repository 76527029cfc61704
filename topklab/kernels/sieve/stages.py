"""What a plan comes down to: launches and scratch buffers."""

from pathlib import Path
from typing import NamedTuple

from topklab.core.keys import dtype_name
from topklab.core.problem import Problem
from topklab.kernels.sieve.shapes import entry_bytes
from topklab.runtime.nvrtc import CudaSource

_HERE = Path(__file__).parent


class Stage(NamedTuple):
    """One launch. Its last parameter is a struct: the scratch buffers' addresses, the trace's, then `settings`."""

    source: CudaSource
    grid: int
    threads: int
    codes: str = ""  # of `settings`
    settings: tuple[int, ...] = ()
    shared_bytes: int = 0
    cluster: int = 1


class Program(NamedTuple):
    stages: list[Stage]
    buffers: tuple[int, ...] = ()  # bytes of each scratch buffer


def source(problem: Problem, traced: bool, file: str, name: str, **macros: int | str) -> CudaSource:
    """A kernel with the PLAN_ macros that common.cuh reads, and its own."""
    common: dict[str, int | str] = {
        "FORMAT": dtype_name(problem.dtype),
        "LARGEST": problem.largest,
        "ENTRY": f"u{8 * entry_bytes(problem)}",
        "STRIDED": problem.strides.axis != 1,
        "PLAIN": problem.inner == problem.strides.axis == problem.out_strides.axis == 1 and not problem.ragged,
        "TRACED": traced,
    }
    return CudaSource.of(
        _HERE / f"{file}.cu", name, **{f"PLAN_{macro}": value for macro, value in (common | macros).items()}
    )
