"""What all of the sieve's launches have in common."""

from pathlib import Path

from topklab.core.keys import dtype_name
from topklab.core.problem import Problem
from topklab.kernels.layout import layout_of, tensors_of, window_macros
from topklab.kernels.sieve.sizes import entry_bytes
from topklab.runtime.nvrtc import CudaSource
from topklab.runtime.parameters import Parameter, Struct
from topklab.runtime.program import Kernel, PythonStage

_HERE = Path(__file__).parent


def source(problem: Problem, traced: bool, file: str, name: str, **macros: int | str) -> CudaSource:
    """A kernel with the common PLAN_ macros, and its own."""
    named = {f"PLAN_{macro}": value for macro, value in (common_macros(problem, traced) | macros).items()}
    return CudaSource.of(_HERE / f"{file}.cu", name, **named)


def common_macros(problem: Problem, traced: bool) -> dict[str, int | str]:
    """Those that common.cuh reads, without their prefix."""
    is_flat = problem.inner == problem.strides.axis == problem.out_strides.axis == 1
    return {
        "FORMAT": dtype_name(problem.dtype),
        "LARGEST": problem.largest,
        "MAGNITUDE": problem.magnitude,
        "ENTRY": f"u{8 * entry_bytes(problem)}",
        "STRIDED": problem.strides.axis != 1,
        "FLAT": is_flat,
        "PLAIN": is_flat and not problem.ragged,
        "TRACED": traced,
        **window_macros(problem),
    }


def stage(
    problem: Problem,
    kernel: CudaSource,
    grid: int,
    threads: int,
    settings: Parameter,
    shared_bytes: int = 0,
    cluster: int = 1,
) -> Kernel:
    """Every kernel of the sieve takes the tensors, their layout and its own settings, and may start early."""
    parameters = (tensors_of(problem), layout_of(problem), settings)
    return Kernel(kernel, grid, threads, parameters, shared_bytes, cluster, early=True)


def with_tensors(kernel: Kernel | PythonStage, members: Struct) -> Kernel:
    """One of the sieve's launches, with these members of its Tensors replaced or added."""
    assert isinstance(kernel, Kernel), "the sieve is all CUDA C++"
    tensors, *other_parameters = kernel.parameters
    assert isinstance(tensors, dict), "every kernel of the sieve takes its Tensors first"
    return kernel._replace(parameters=(tensors | members, *other_parameters))
