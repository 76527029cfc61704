"""Starting the kernels, and reading their traces."""

import torch

from topklab.core.integers import ceil_div, next_power_of_two
from topklab.core.problem import Problem
from topklab.core.trace import Step
from topklab.kernels import layout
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
from topklab.kernels.variant import Runner, Tensors
from topklab.runtime.launcher import Launch

SIGNATURE = " ".join(layout.SIGNATURE.replace(" ", "") + "iiiiP")  # device.rows.Call: the DSL passes each field alone


def prepare_register(problem: Problem, plan: RegisterPlan, trace: torch.Tensor | None = None) -> Runner:
    source = register_source(plan.slots, trace is not None)
    return _runner(Launch(source, SIGNATURE, ceil_div(problem.rows, plan.warps), WARP * plan.warps), problem, trace)


def prepare_radix(stable: bool, problem: Problem, plan: RadixPlan, trace: torch.Tensor | None = None) -> Runner:
    source = radix_source(plan.vector, plan.loads, stable, trace is not None)
    return _runner(Launch(source, SIGNATURE, problem.rows, plan.threads, radix_shared_bytes(problem.k)), problem, trace)


def trace_register(problem: Problem, plan: RegisterPlan, tensors: Tensors) -> list[Step]:
    stages = network.register_network(plan.width, problem.k)
    trace = _empty_trace(problem, tensors, records.trace_words(problem.rows, 0, stages, plan.width))
    prepare_register(problem, plan, trace)(tensors)
    return records.register_steps(stages, trace.cpu().split(plan.width, 1))


def trace_radix(stable: bool, problem: Problem, plan: RadixPlan, tensors: Tensors) -> list[Step]:
    stages, width = network.radix_network(problem.k, problem.sorted), radix_width(problem.k)
    trace = _empty_trace(problem, tensors, records.trace_words(problem.rows, PASSES, stages, width))
    prepare_radix(stable, problem, plan, trace)(tensors)
    passes, snapshots = trace.cpu().tensor_split([PASSES * PASS_WORDS], 1)
    return records.radix_steps(passes.unflatten(1, (PASSES, -1)), stages, snapshots.split(width, 1), problem.k, stable)


def _empty_trace(problem: Problem, tensors: Tensors, words: int) -> torch.Tensor:
    return tensors.x.new_zeros((problem.rows, words), dtype=torch.int64)


def _runner(launch: Launch, problem: Problem, trace: torch.Tensor | None) -> Runner:
    rest = (
        *layout.layout(problem),
        0 if problem.largest else -1,
        next_power_of_two(problem.k),
        problem.sorted,
        *((0, 0) if trace is None else (trace.stride(0), trace.data_ptr())),
    )
    return lambda tensors: launch(*layout.pointers(tensors), *rest)
