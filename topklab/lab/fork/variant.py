"""A variant that runs a fork's files. Its plans, launches and tracer stay those of the variant that was forked."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from topklab.core.device import H100
from topklab.core.errors import UnsupportedError, require
from topklab.core.problem import Problem
from topklab.core.trace import Step
from topklab.kernels.layout import Tensors
from topklab.kernels.variant import Emulation, Variant
from topklab.lab.emulator import cuda
from topklab.lab.fork.sources import Language
from topklab.runtime.cache import compiled
from topklab.runtime.frozen import FrozenFiles
from topklab.runtime.nvrtc import CudaSource
from topklab.runtime.program import Kernel, Program, PythonStage, addresses_of, rewriting


def forked_variant(parent: Variant, name: str, language: Language, frozen: FrozenFiles) -> Variant:
    def for_gpu(program: Program) -> Program:
        return program._replace(stages=[_with_files(stage, frozen) for stage in program.stages])

    def for_cpu(program: Program) -> Program:
        on_cpu = _ON_CPU[language]
        return program._replace(stages=[PythonStage(functools.partial(on_cpu, s)) for s in for_gpu(program).stages])

    def trace(rewrite: Callable[[Program], Program], problem: Problem, plan: Any, tensors: Tensors) -> list[Step]:
        with rewriting(rewrite):
            return parent.trace(problem, plan, tensors)

    return dataclasses.replace(
        parent,
        name=name,
        summary=f"your fork of {parent.name}, in {frozen.folder}",
        program=lambda problem, plan, traced: for_gpu(parent.program(problem, plan, traced)),
        trace=functools.partial(trace, for_gpu),
        emulation=Emulation(
            name="interpreter" if language == "Triton" else "emulator",
            program=lambda problem, plan: for_cpu(parent.program(problem, plan, False)),
            trace=functools.partial(trace, for_cpu),
        ),
    )


def _with_files(stage: Any, frozen: FrozenFiles) -> Kernel | PythonStage:
    if isinstance(stage, PythonStage):
        launch: Any = stage.function
        return stage._replace(function=dataclasses.replace(launch, frozen=frozen))
    source = dataclasses.replace(stage.source, frozen=frozen)
    if isinstance(source, CudaSource):
        source = dataclasses.replace(source, path=frozen.folder / source.path.name)
    return stage._replace(source=source)


def _emulate(kernel: Kernel, *tensors: Any) -> None:
    kernel.load_with(cuda.bind)(tensors, addresses_of(tensors))


def _interpret(stage: PythonStage, *tensors: Any) -> None:
    with require("topklab.lab.emulator.interpreter", "triton").interpreted():
        stage.function(*tensors)


def _only_compile(kernel: Kernel, *tensors: Any) -> None:
    compiled(kernel.source, H100.arch)
    raise UnsupportedError(f"the fork compiles for {H100.arch}, but the CuTe DSL cannot run without a GPU")


_ON_CPU: dict[Language, Callable[..., None]] = {"CUDA C++": _emulate, "Triton": _interpret, "CuTe DSL": _only_compile}
