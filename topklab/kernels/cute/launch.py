"""Starting the kernels, and reading their traces."""

import torch

from topklab.core.integers import ceil_div, next_power_of_two
from topklab.core.problem import Problem
from topklab.core.trace import Step
from topklab.kernels.cute import network, records
from topklab.kernels.cute.device.sizes import PASS_WORDS, PASSES, WARP
from topklab.kernels.cute.plan import (
    RadixPlan,
    RegisterPlan,
    radix_shared_bytes,
    radix_source,
    radix_width,
    register_source,
)
from topklab.kernels.layout import TENSORS, Tensors, layout_of, trace_buffer
from topklab.runtime.parameters import Struct, i32, pointer
from topklab.runtime.program import Kernel, Program


def register_program(problem: Problem, plan: RegisterPlan, traced: bool) -> Program:
    trace_words = _register_trace_words(problem, plan) if traced else 0
    parameters = tuple(call_fields(problem, trace_words).values())
    grid = ceil_div(problem.rows, plan.warps)
    return Program([Kernel(register_source(plan.slots, traced), grid, WARP * plan.warps, parameters)])


def radix_program(stable: bool, problem: Problem, plan: RadixPlan, traced: bool) -> Program:
    source = radix_source(plan.vector, plan.loads, stable, traced)
    parameters = tuple(call_fields(problem, _radix_trace_words(problem) if traced else 0).values())
    return Program([Kernel(source, problem.rows, plan.threads, parameters, radix_shared_bytes(problem.k))])


def call_fields(problem: Problem, trace_words: int) -> Struct:
    """`Call` in device/rows.py. The DSL takes each of its fields as a parameter of its own."""
    return {
        **TENSORS,
        **layout_of(problem),
        "flip": i32(0 if problem.largest else -1),
        "keep": i32(next_power_of_two(problem.k)),
        "sorted": i32(problem.sorted),
        "trace_stride": i32(trace_words),
        "trace": pointer(trace_buffer(trace_words > 0)),
    }


def trace_register(problem: Problem, plan: RegisterPlan, tensors: Tensors) -> list[Step]:
    stages = network.register_network(plan.width, problem.k)
    trace = _empty_trace(problem, tensors, _register_trace_words(problem, plan))
    register_program(problem, plan, True).run(*tensors, trace)
    return records.register_steps(stages, trace.cpu().split(plan.width, 1))


def trace_radix(stable: bool, problem: Problem, plan: RadixPlan, tensors: Tensors) -> list[Step]:
    stages = network.radix_network(problem.k, problem.sorted)
    width = radix_width(problem.k)
    trace = _empty_trace(problem, tensors, _radix_trace_words(problem))
    radix_program(stable, problem, plan, True).run(*tensors, trace)
    passes, snapshots = trace.cpu().tensor_split([PASSES * PASS_WORDS], 1)
    return records.radix_steps(passes.unflatten(1, (PASSES, -1)), stages, snapshots.split(width, 1), problem.k, stable)


def _register_trace_words(problem: Problem, plan: RegisterPlan) -> int:
    return records.trace_words(0, network.register_network(plan.width, problem.k), plan.width)


def _radix_trace_words(problem: Problem) -> int:
    return records.trace_words(PASSES, network.radix_network(problem.k, problem.sorted), radix_width(problem.k))


def _empty_trace(problem: Problem, tensors: Tensors, words: int) -> torch.Tensor:
    records.check_size(problem.rows, words)
    return tensors.x.new_zeros((problem.rows, words), dtype=torch.int64)
