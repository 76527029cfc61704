"""The steps of a trace. They come row by row: the row's tiles from left to right, then its merge if it was split."""

from dataclasses import dataclass

import torch

from topklab.core.problem import Problem
from topklab.core.trace import Step
from topklab.kernels.heuristic.plan import TilePlan, part_of


@dataclass(frozen=True)
class TileFolded(Step):
    """The program of one part has taken in columns start .. stop."""

    part: int
    start: int
    stop: int
    best: tuple[int, ...]  # the indices of that part's top k so far, best first; -1 in an empty slot


@dataclass(frozen=True)
class PartsMerged(Step):
    origins: tuple[int, ...]  # the part that each winner came from; -1 in an empty slot


def steps_of(problem: Problem, plan: TilePlan, running: torch.Tensor, origins: torch.Tensor | None) -> list[Step]:
    """From [rows, tiles, k] running results and, for a split, [rows, k] origins."""
    part = part_of(problem, plan)
    steps = list[Step]()
    for row, results in enumerate(running.tolist()):
        for start, best in zip(range(0, problem.n, plan.r_block), results, strict=True):
            steps.append(TileFolded(row, start // part, start, min(start + plan.r_block, problem.n), tuple(best)))
        if origins is not None:
            steps.append(PartsMerged(row, tuple(origins[row].tolist())))
    return steps
