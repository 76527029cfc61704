"""The sieve on the CPU: the same samples, bounds and survivors as the kernels, a whole batch of rows at a time."""

from typing import NamedTuple

import torch
from torch.nn.functional import pad

from topklab.core.integers import ceil_div
from topklab.core.keys import ordered_keys
from topklab.core.problem import Problem
from topklab.core.selection import stable_top
from topklab.core.trace import Step
from topklab.kernels.sieve.launch import short_vector
from topklab.kernels.sieve.sampling import RUN
from topklab.kernels.sieve.shapes import (
    GUESS_THREADS,
    WARP,
    Columns,
    LargeK,
    LongRows,
    Plan,
    ShortRows,
    part_length,
)
from topklab.kernels.sieve.tracing import Found, part_steps, parts_of, ranking_step


class _Bounds(NamedTuple):
    """One per row, as columns."""

    keys: torch.Tensor
    positions: torch.Tensor | None  # None if every tie survives


def model(
    problem: Problem, plan: Plan, rows: torch.Tensor, lengths: torch.Tensor | None, steps: list[Step] | None
) -> torch.Tensor:
    keys = ordered_keys(rows, problem.largest)
    if lengths is None:
        return _select(problem, plan, keys, problem.n, 0, steps)
    spans = lengths
    if isinstance(plan, Columns):  # a block lays out its work for the longest of its rows
        spans = pad(lengths, (0, -len(lengths) % WARP)).view(-1, WARP).amax(1).repeat_interleave(WARP)
    return torch.cat(
        [
            _select(problem, plan, keys[row : row + 1, :length], int(spans[row]), row, steps)
            for row, length in enumerate(lengths.tolist())
        ]
    )


def _select(
    problem: Problem, plan: Plan, keys: torch.Tensor, span: int, first_row: int, steps: list[Step] | None
) -> torch.Tensor:
    """The winners of rows of one length."""
    size = part_length(span, parts_of(problem, plan))
    candidates, found = [], []
    for part in range(parts_of(problem, plan)):
        first = min(part * size, span)
        stretch = keys[:, first : first + size]
        bounds = _bounds(problem, plan, stretch, min(size, span - first))
        survivors = _reaching(stretch, bounds)
        counts = survivors.sum(1, keepdim=True)
        candidates.append(first + _rank(stretch, survivors | (counts < problem.k), problem.k))
        found.append((first, bounds, counts))
    indices = torch.cat(candidates, 1)
    if len(candidates) > 1 and indices.numel():  # each part's ties are in index order, and so are the parts
        indices = indices.gather(1, stable_top(keys.gather(1, indices), min(problem.k, indices.shape[1])))
    indices = pad(indices, (0, problem.k - indices.shape[1]), value=-1)

    for row in range(len(keys) if steps is not None else 0):
        assert steps is not None
        parts = []
        for first, bounds, counts in found:
            key = None if bounds is None else int(bounds.keys[row])
            position = None if bounds is None or bounds.positions is None else first + int(bounds.positions[row])
            parts.append(Found(key, position, int(counts[row])))
        steps += part_steps(problem, plan, first_row + row, parts)
        steps.append(ranking_step(problem, first_row + row, indices[row].tolist()))
    return indices


def _bounds(problem: Problem, plan: Plan, keys: torch.Tensor, span: int) -> _Bounds | None:
    match plan:
        case ShortRows():
            return _kth_group_best(problem, plan, keys) if plan.each > plan.slots_each else None
        case Columns():
            positions = torch.arange(keys.shape[1])[:: max(1, ceil_div(span, plan.slots))]
            return _kth(keys, positions.expand(len(keys), -1), problem.k)
        case LongRows():
            return _guess(keys, plan.sieve.threads, plan.sieve.sample_every, plan.sieve.sample_rank)
        case LargeK():
            return _guess(keys, GUESS_THREADS, plan.sample_every, plan.sample_rank)


def _kth_group_best(problem: Problem, plan: ShortRows, keys: torch.Tensor) -> _Bounds:
    worst = torch.iinfo(keys.dtype).min
    if problem.dtype.is_floating_point:
        worst = int(
            ordered_keys(
                torch.tensor(-torch.inf if problem.largest else torch.nan, dtype=problem.dtype), problem.largest
            )
        )
    padded = pad(keys, (0, plan.team * plan.each - keys.shape[1]), value=0)
    padded[:, keys.shape[1] :] = worst
    by_lane = padded.view(len(keys), -1, plan.team, short_vector(problem, plan)).transpose(1, 2)
    bests = by_lane.reshape(len(keys), plan.team, -1, plan.slots_each).amax(2).flatten(1)
    return _Bounds(bests.topk(problem.k).values[:, -1:], None)


def _guess(keys: torch.Tensor, threads: int, every: int, rank: int) -> _Bounds | None:
    length = keys.shape[1]
    if not every:
        return None
    thread = torch.arange(threads)
    starts = (thread // RUN * every + every // 2) * RUN + thread % RUN
    starts = starts[starts < length]
    if len(starts) < rank:
        return None
    positions = starts + torch.arange(0, length, threads * every)[:, None]
    positions = torch.where(positions < length, positions, starts)  # a repeat changes no thread's best
    best_turns = keys[:, positions].argmax(1)  # the first of equals
    return _kth(keys, positions.gather(0, best_turns).sort().values, rank)


def _kth(keys: torch.Tensor, positions: torch.Tensor, rank: int) -> _Bounds | None:
    """The rank-th best of the elements at ascending positions."""
    if positions.shape[1] < rank:
        return None
    position = positions.gather(1, stable_top(keys.gather(1, positions), rank)[:, -1:])
    return _Bounds(keys.gather(1, position), position)


def _reaching(keys: torch.Tensor, bounds: _Bounds | None) -> torch.Tensor:
    if bounds is None:
        return torch.ones_like(keys, dtype=torch.bool)
    if bounds.positions is None:
        return keys >= bounds.keys
    return (keys > bounds.keys) | (keys == bounds.keys) & (torch.arange(keys.shape[1]) <= bounds.positions)


def _rank(keys: torch.Tensor, survivors: torch.Tensor, k: int) -> torch.Tensor:
    """The positions of each row's k best survivors, or of all of a shorter row. Nothing else is looked at."""
    k = min(k, keys.shape[1])
    if k == 0:
        return torch.empty(len(keys), 0, dtype=torch.int64)
    counts = survivors.sum(1, keepdim=True)
    listed = torch.arange(int(counts.max())) < counts
    positions = torch.zeros(listed.shape, dtype=torch.int64).masked_scatter(listed, survivors.nonzero()[:, 1])
    return positions.gather(
        1, stable_top(keys.gather(1, positions).masked_fill(~listed, torch.iinfo(keys.dtype).min), k)
    )
