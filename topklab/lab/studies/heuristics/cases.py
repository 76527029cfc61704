"""What the heuristics study measures: every plan that a planner could have chosen, and both widths of read."""

import functools
from typing import Any

import torch

from topklab.core.device import Device
from topklab.core.errors import UnsupportedError
from topklab.core.problem import Problem, describe
from topklab.dispatch.choice import candidates_of
from topklab.dispatch.registry import lookup
from topklab.kernels.reduce import plan as reduce_planner
from topklab.kernels.reduce.plan_types import TOP_K
from topklab.kernels.variant import Refusal
from topklab.lab.bench import contestants
from topklab.lab.bench.contestants import Contestant
from topklab.lab.bench.settings import Names, sizes, words
from topklab.lab.bench.sweep import Case
from topklab.lab.bench.workloads import Call, Workload, parse
from topklab.ops.topk.function import topk

PLANNERS = ("sieve", "looped", "persistent", "cooperative")
CLAIMED_ROW = 151936  # the row length in cubek's figure for its 32-slot rule
# The workloads that `standard` stands for. Those for all planners have the same k, so that the Triton variants can
# reuse most of their compiled kernels.
_FOR_ALL = "16384x256,k=8 4096x2048,k=8 1024x16384,k=8 16x131072,k=8 4096x2048,k=8,dim=0"
_FOR_THE_ENGINE = "65536x256,k=32 4096x8192,k=64 1024x32768,k=1024 64x151936,k=50 1x151936,k=20"


def list_cases(
    workloads: Names = "standard",
    engine_workloads: Names = "standard",
    networks: bool = False,
    slot_ks: Names = "2 4 8 16 20",
    slot_rows: Names = "1 256",
) -> list[Case]:
    """Vector against scalar reads in `cube`, then every candidate plan of each planner.

    Args:
        workloads: shapes such as `4096x2048,k=8` for every planner, or `standard`.
        engine_workloads: the same for the default engine alone.
        networks: whether to time the Triton plans with a bitonic network too. Each compiles for seconds.
        slot_ks, slot_rows: the sizes at which the two widths of read are compared.
    """
    slots = [
        Workload("slots", rows, CLAIMED_ROW, k, dtype)
        for dtype in (torch.float16, torch.float32)
        for rows in sizes("slot_rows", slot_rows)
        for k in sizes("slot_ks", slot_ks)
    ]
    asked = ((engine_workloads, _FOR_THE_ENGINE, PLANNERS[:1]), (workloads, _FOR_ALL, PLANNERS))
    planners = {
        parse(text, "planners"): names
        for given, standard, names in asked
        for word in words(given)
        for text in words(standard if word == "standard" else word)
    }
    return [
        *(Case(workload, _both_widths) for workload in slots),
        *(Case(workload, functools.partial(_candidates, names, networks)) for workload, names in planners.items()),
    ]


def problem_of(w: Workload) -> Problem:
    problem = describe(torch.empty(w.shape, dtype=w.dtype, device="meta"), w.k, w.dim, w.largest, True)
    assert problem, "a dense tensor always folds"
    return problem


def _planned(name: str, variant: str, plan: Any) -> Contestant:
    """A contestant that runs exactly this plan, whatever tunings are stored."""

    def prepare(w: Workload, sorted: bool, x: torch.Tensor) -> tuple[Call, str]:
        if isinstance(plan, Refusal):
            raise UnsupportedError(plan.reason)
        return lambda x: topk(x, w.k, w.dim, w.largest, sorted, variant=variant, plan=plan), repr(plan)

    return Contestant(name, "variant", prepare, whole_contract=True)


def _candidates(planners: tuple[str, ...], networks: bool, workload: Workload, device: Device) -> list[Contestant]:
    """The autotuner's candidates, named `looped/0`, `looped/1` and so on. Number 0 is the planner's own choice."""
    return [
        _planned(f"{name}/{number}", name, plan)
        for name in planners
        for number, plan in enumerate(candidates_of(lookup(name), problem_of(workload), device))
        if networks or not getattr(plan, "network", False)
    ] + [contestants.FLOOR]


def _both_widths(workload: Workload, device: Device) -> list[Contestant]:
    plan = functools.partial(reduce_planner.plan, "cube", TOP_K, problem_of(workload), device)
    return [_planned("scalar", "cube", plan(slot_budget=0)), _planned("vector", "cube", plan(slot_budget=1 << 20))]
