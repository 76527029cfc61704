"""A variant that runs a fork's files. Its plans, launches and tracer stay those of the variant that was forked."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from topklab.core import stand_ins
from topklab.core.device import H100
from topklab.core.errors import UnsupportedError, require
from topklab.core.problem import Problem
from topklab.core.trace import Step
from topklab.kernels.layout import Tensors
from topklab.kernels.variant import Emulation, Origin, Variant
from topklab.lab.emulator import cuda
from topklab.lab.fork.sources import Language
from topklab.runtime.cache import compiled
from topklab.runtime.frozen import FrozenFiles
from topklab.runtime.nvrtc import CudaSource
from topklab.runtime.program import Kernel, Program, PythonStage, addresses_of, rewriting


def forked_variant(parent: Variant, name: str, language: Language, frozen: FrozenFiles) -> Variant:
    stand_in, run_on_cpu = _ON_CPU[language]
    on_gpu = _Rewritten(parent, frozen, None)
    on_cpu = _Rewritten(parent, frozen, functools.partial(run_on_cpu, name))
    return dataclasses.replace(
        parent,
        name=name,
        summary=f"your fork of {parent.name}, in {frozen.folder}",
        program=on_gpu.program,
        trace=on_gpu.trace,
        emulation=Emulation(stand_in, on_cpu.program, on_cpu.trace),
        origin=Origin(parent.name, functools.partial(forked_variant, name=name, language=language, frozen=frozen)),
    )


@dataclasses.dataclass(frozen=True)
class _Rewritten:
    """A variant's programs, with each stage's source taken from the fork."""

    parent: Variant
    frozen: FrozenFiles
    run_on_cpu: Callable[..., None] | None  # It takes a stage and the call's tensors. None is for a GPU.

    def program(self, problem: Problem, plan: Any, traced: bool = False) -> Program:
        return self._rewrite(self.parent.program(problem, plan, traced))

    def trace(self, problem: Problem, plan: Any, tensors: Tensors) -> list[Step]:
        with rewriting(self._rewrite):
            return self.parent.trace(problem, plan, tensors)

    def _rewrite(self, program: Program) -> Program:
        stages = [_with_files(stage, self.frozen) for stage in program.stages]
        if self.run_on_cpu:
            stages = [PythonStage(functools.partial(self.run_on_cpu, stage)) for stage in stages]
        return program._replace(stages=stages)


def _with_files(stage: Any, frozen: FrozenFiles) -> Kernel | PythonStage:
    if isinstance(stage, PythonStage):
        launch: Any = stage.function
        return stage._replace(function=dataclasses.replace(launch, frozen=frozen))
    source = dataclasses.replace(stage.source, frozen=frozen)
    if isinstance(source, CudaSource):
        source = dataclasses.replace(source, path=frozen.folder / source.path.name)
    return stage._replace(source=source)


def _emulate(name: str, kernel: Kernel, *tensors: Any) -> None:
    stand_ins.announce("emulator", name)
    kernel.load_with(cuda.bind)(tensors, addresses_of(tensors))


def _interpret(name: str, stage: PythonStage, *tensors: Any) -> None:
    stand_ins.announce("interpreter", name)
    with require("topklab.lab.emulator.interpreter", "triton").interpreted():
        stage.function(*tensors)


def _only_compile(name: str, kernel: Kernel, *tensors: Any) -> None:
    compiled(kernel.source, H100.arch)
    raise UnsupportedError(f"{name} compiles for {H100.arch}, but the CuTe DSL cannot run without a GPU")


_ON_CPU: dict[Language, tuple[Any, Callable[..., None]]] = {
    "CUDA C++": ("emulator", _emulate),
    "Triton": ("interpreter", _interpret),
    "CuTe DSL": ("compiler", _only_compile),
}
