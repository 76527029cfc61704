"""What a streaming trace holds."""

from dataclasses import dataclass

import torch

from topklab.core.errors import TraceTooLargeError
from topklab.core.problem import Problem
from topklab.core.trace import Step
from topklab.kernels.streaming.plan import StreamingPlan

_MAX_TRACED_SLOTS = 1 << 23  # steps are Python objects


@dataclass(frozen=True)
class RunningTop(Step):
    """The best so far, best first, once the block of columns from `start` has been folded in."""

    sweep: int  # each one finds the next `plan.slots` winners
    start: int
    indices: tuple[int, ...]
    keys: tuple[int, ...]  # as core.keys.ordered_keys


def new_log(problem: Problem, plan: StreamingPlan, device: torch.device) -> torch.Tensor:
    """Room for [row, sweep, block, slot, (index, key)]."""
    shape = torch.Size((problem.rows, plan.sweeps(problem), plan.blocks(problem), plan.slots))
    if shape.numel() > _MAX_TRACED_SLOTS:
        raise TraceTooLargeError(f"a streaming trace holds at most {_MAX_TRACED_SLOTS} slots, not {shape.numel()}")
    return torch.empty((*shape, 2), dtype=torch.int64, device=device)


def steps_of(log: torch.Tensor, problem: Problem, plan: StreamingPlan) -> list[Step]:
    """By row, then in the order of the walk. Empty slots, and slots past k, are left out."""
    steps: list[Step] = []
    for row, sweeps in enumerate(log.transpose(-1, -2).tolist()):
        for sweep, blocks in enumerate(sweeps):
            for block, (indices, keys) in reversed(list(enumerate(blocks))):
                filled = min(plan.slots - indices.count(-1), problem.k - sweep * plan.slots)
                steps.append(
                    RunningTop(row, sweep, block * plan.columns, tuple(indices[:filled]), tuple(keys[:filled]))
                )
    return steps
