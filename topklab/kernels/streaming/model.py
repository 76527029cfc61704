"""The streaming kernel on the CPU."""

from collections.abc import Iterator

import torch

from topklab.core.keys import ordered_keys
from topklab.core.problem import Problem
from topklab.core.trace import Step
from topklab.kernels.streaming import records
from topklab.kernels.streaming.plan import StreamingPlan

_EMPTY = -(2**63)
_INDEX_MASK = 2**32 - 1


def pack(keys: torch.Tensor) -> torch.Tensor:
    """Keys above inverted indices, in int64. A 64-bit key gives way to its rank, which compares alike and fits."""
    narrow = keys.unique(return_inverse=True)[1] if keys.itemsize == 8 else keys.long()
    return (narrow << 32) | (_INDEX_MASK - torch.arange(keys.shape[1]))


def indices_of(entries: torch.Tensor) -> torch.Tensor:
    return torch.where(entries == _EMPTY, -1, _INDEX_MASK - (entries & _INDEX_MASK))


def walk(entries: torch.Tensor, columns: int, slots: int) -> Iterator[torch.Tensor]:
    """The running top `slots` after each block of columns, from the last block to the first."""
    best = entries.new_full((len(entries), slots), _EMPTY)
    for block in reversed(entries.split(columns, 1)):
        best = torch.cat([best, block], 1).topk(slots).values
        yield best


def model(
    problem: Problem, plan: StreamingPlan, x: torch.Tensor, lengths: torch.Tensor | None, steps: list[Step] | None
) -> torch.Tensor:
    keys = ordered_keys(x, problem.largest)
    entries = pack(keys)
    if lengths is not None:
        entries.masked_fill_(torch.arange(problem.n) >= lengths[:, None], _EMPTY)
    log = None if steps is None else records.new_log(problem, plan, x.device)
    winners = []
    for sweep in range(plan.sweeps(problem)):
        for step, best in enumerate(walk(entries, plan.columns, plan.slots)):
            if log is not None:
                indices = indices_of(best)
                log[:, sweep, -1 - step] = torch.stack([indices, keys.gather(1, indices.clamp(min=0))], -1)
        winners.append(best)
        entries.masked_fill_(entries >= best[:, -1:], _EMPTY)
    if steps is not None and log is not None:
        steps += records.steps_of(log, problem, plan)
    return indices_of(torch.cat(winners, 1)[:, : problem.k])
