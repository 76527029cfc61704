"""What the boundaries study measures: a grid of shapes, and both sides of each k at which the default plan changes."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import torch

from topklab.core.device import Device
from topklab.core.problem import Problem, describe
from topklab.kernels.sieve.plan import of_each_family
from topklab.kernels.sieve.plan_types import LongRows, Plan
from topklab.kernels.sieve.sizes import held_items_per_thread
from topklab.kernels.sieve.variants import SIEVE
from topklab.lab.bench.settings import words
from topklab.lab.bench.workloads import Workload, parse
from topklab.runtime.cubin import Source

GRID, BELOW, ABOVE = "grid", "below_step", "above_step"  # the regimes of the run's table

# The shapes, by the options that they share. With many rows, an input is large enough to fill the GPU several times.
_SHAPES = {
    "": (
        "1x1024 1x4096 1x16384 1x131072 1x2097152 16x8192 16x65536 64x512 64x32768 64x262144 256x2048 256x16384 "
        "256x65536 32768x256 32768x512 16384x1024 4096x4096 1024x16384 512x32768"
    ),
    ",dtype=bf16": "4x131072 128x16384 16384x1024 4096x8192",
    ",dtype=fp64": "16x16384 1024x8192",
    ",dim=0": "8192x512 4096x1024 512x4096 2048x4096 64x65536 512x65536 64x100000",
    ",dim=0,dtype=bf16": "2048x4096",
}
_GRID_KS = (8, 64, 512, 4096, 32768)
MAX_K = 65536  # The search for steps ends here.


class Case(NamedTuple):
    workload: Workload
    sorted: bool

    @property
    def problem(self) -> Problem:
        w = self.workload
        problem = describe(torch.empty(w.shape, dtype=w.dtype, device="meta"), w.k, w.dim, w.largest, self.sorted)
        assert problem, "a dense tensor always folds"
        return problem

    def at(self, k: int, regime: str) -> "Case":
        return self._replace(workload=replace(self.workload, k=k, regime=regime))


def list_cases(device: Device) -> list[Case]:
    """For each shape and order, the grid's k and then the steps. The steps are those of this device's plans."""
    shapes = [parse(f"{shape},k=1{options}") for options, texts in _SHAPES.items() for shape in words(texts)]
    cases = []
    for case in (Case(shape, sorted) for shape in shapes for sorted in (True, False)):
        cases += [case.at(k, GRID) for k in _GRID_KS if k < case.workload.n]
        for k in steps(case, device):
            cases += [case.at(k, BELOW), case.at(k + 1, ABOVE)]
    return cases


def steps(case: Case, device: Device) -> list[int]:
    """Each k for which k + 1 gets another family or other kernels on the case's shape, in ascending order.

    It bisects between powers of two, so it misses a change that is undone before the next of them.
    """
    problem = case.problem

    @functools.cache
    def kernels(k: int) -> tuple[str, list[Source]]:
        with_k = case.at(k, GRID).problem
        plan = SIEVE.plan(with_k, device)
        return family_of(with_k, plan), sources_of(with_k, plan)

    def between(low: int, high: int) -> Iterator[int]:
        if kernels(low) == kernels(high):
            return
        if high == low + 1:
            yield low
            return
        middle = (low + high) // 2
        yield from between(low, middle)
        yield from between(middle, high)

    last = min(problem.n, MAX_K)
    return [k for power in range(last.bit_length()) for k in between(1 << power, min(2 << power, last))]


def plans_of(case: Case, device: Device) -> list[Plan]:
    """The default plan, and after it the rivals.

    On the grid they are all the autotuner's candidates. Beside a step they are only each family's plan, to save time.
    """
    problem = case.problem
    rivals = SIEVE.candidates if case.workload.regime == GRID else of_each_family
    plans = dict.fromkeys([SIEVE.plan(problem, device), *rivals(problem, device)])
    return [plan for plan in plans if SIEVE.validate(problem, plan, device) is None]


def family_of(problem: Problem, plan: Plan) -> str:
    if isinstance(plan, LongRows):
        return "held LongRows" if held_items_per_thread(problem, plan) else "streamed LongRows"
    return type(plan).__name__


def sources_of(problem: Problem, plan: Plan) -> list[Source]:
    return list(SIEVE.program(problem, plan, False).sources)
