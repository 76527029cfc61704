"""The same algorithm on the CPU: every part of every row folds in one tile per step, then the parts are merged."""

import torch

from topklab.core.integers import ceil_div
from topklab.core.keys import ordered_keys
from topklab.core.problem import Problem
from topklab.core.selection import stable_top
from topklab.core.trace import Step
from topklab.kernels.heuristic.plan import TilePlan, grid_of, part_of
from topklab.kernels.heuristic.records import steps_of


def model(
    problem: Problem, plan: TilePlan, rows: torch.Tensor, lengths: torch.Tensor | None, steps: list[Step] | None
) -> torch.Tensor:
    """Padding has the lowest key and comes after every real column, so it loses ties too, as an empty entry does."""
    k = problem.k
    part = part_of(problem, plan)
    parts = grid_of(problem, plan).r
    ends = torch.full((len(rows), 1), problem.n) if lengths is None else lengths[:, None]
    keys = ordered_keys(rows, problem.largest)
    keys = torch.nn.functional.pad(keys, (0, parts * part - problem.n))
    keys.masked_fill_(torch.arange(parts * part) >= ends, torch.iinfo(keys.dtype).min)

    def best_of(columns: torch.Tensor) -> torch.Tensor:
        """[rows, lists, width] columns to the best k of each list, in which tied columns ascend."""
        listed = keys.gather(1, columns.flatten(1)).view(columns.shape)
        return columns.gather(2, listed.argsort(descending=True, stable=True)[..., :k])

    starts = torch.arange(0, parts * part, plan.r_block).view(parts, -1, 1)
    first, *rest = (stable_top(keys.view(len(rows), parts, -1, plan.r_block), k) + starts).unbind(2)
    running = [first]
    for tile in rest:
        running.append(best_of(torch.cat([running[-1], tile], 2)))
    winners = best_of(running[-1].reshape(len(rows), 1, -1))[:, 0]
    winners = winners.masked_fill(winners >= ends, -1)

    if steps is not None:
        log = torch.stack(running, 2).flatten(1, 2)[:, : ceil_div(problem.n, plan.r_block)]
        origins = winners // part if parts > 1 else None
        steps += steps_of(problem, plan, log.masked_fill(log >= ends[..., None], -1), origins)
    return winners
