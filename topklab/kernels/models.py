"""Running a variant's CPU model in the place of its kernels."""

import functools
from typing import Any

import torch

from topklab.core import stand_ins
from topklab.core.keys import bits_of, worst_value
from topklab.core.problem import Problem, by_row
from topklab.core.trace import Step
from topklab.kernels.variant import Variant
from topklab.runtime.program import Program, PythonStage


def model_program(variant: Variant, problem: Problem, plan: Any, steps: list[Step] | None = None) -> Program:
    """It fills the same outputs as the variant's own program, and appends the model's records to `steps`."""
    return Program([PythonStage(functools.partial(_run, variant, problem, plan, steps))])


def cpu_program(variant: Variant, problem: Problem, plan: Any) -> Program:
    """What runs for CPU tensors: a fork's real source, and any other variant's model."""
    return variant.emulation.program(problem, plan) if variant.emulation else model_program(variant, problem, plan)


def _run(
    variant: Variant,
    problem: Problem,
    plan: Any,
    steps: list[Step] | None,
    x: torch.Tensor,
    lengths: torch.Tensor | None,
    *outputs: torch.Tensor | None,
) -> None:
    rows = by_row(x.detach().view(problem.dtype), problem, problem.n, problem.strides).reshape(problem.rows, problem.n)
    if lengths is not None:
        lengths = lengths.flatten().long().clamp(0, problem.n)
    if variant.has_kernels:
        stand_ins.announce("model", variant.name)
    indices = variant.model(problem, plan, rows, lengths, steps)
    values = bits_of(rows).gather(1, indices.clamp(min=0)).view(problem.dtype)
    values.masked_fill_(indices < 0, worst_value(problem.dtype, problem.largest))
    for output, result in zip(outputs, (values, indices), strict=True):
        if output is not None:
            view = by_row(output, problem, problem.k, problem.out_strides)
            view.copy_(result.view(view.shape))
