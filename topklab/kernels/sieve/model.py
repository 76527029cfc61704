"""The sieve on the CPU: the same samples, bounds and survivors as the kernels, a whole batch of rows at a time."""

from typing import NamedTuple

import torch
from torch.nn.functional import pad

from topklab.core.keys import ordered_keys, worst_value
from topklab.core.problem import Problem
from topklab.core.selection import stable_top
from topklab.core.trace import Step
from topklab.kernels.sieve import large_k_sampling
from topklab.kernels.sieve.binned_model import bins_of, plan_of_each_row
from topklab.kernels.sieve.large_k_sizes import groups_of
from topklab.kernels.sieve.plan_types import BinnedRows, Columns, LargeK, LongRows, Plan, ShortRows, SplitRows
from topklab.kernels.sieve.records import Split
from topklab.kernels.sieve.sampling import column_sample, held_positions, sampled_positions
from topklab.kernels.sieve.short_launch import short_load_width
from topklab.kernels.sieve.short_plan import groups_per_thread
from topklab.kernels.sieve.sizes import held_items_per_thread, part_length
from topklab.kernels.sieve.tracing import Found, part_steps, parts_of, ranking_step
from topklab.kernels.sieve.transposed_problem import inner_problem_and_plan


class _Bounds(NamedTuple):
    """A bound for each row. Both tensors are [rows, 1]."""

    keys: torch.Tensor
    positions: torch.Tensor | None  # None if every tie survives


def model(
    problem: Problem,
    plan: Plan,
    rows: torch.Tensor,
    lengths: torch.Tensor | None,
    steps: list[Step] | None,
    starts: torch.Tensor | None = None,
) -> torch.Tensor:
    problem, plan = inner_problem_and_plan(problem, plan)
    if lengths is None:
        return _select(problem, plan, rows, problem.n, 0, 0, steps)
    window_starts = [0] * len(rows) if starts is None else starts.tolist()
    spans = lengths
    if isinstance(plan, Columns):  # A block lays out its work for the longest of its rows.
        by_block = pad(lengths, (0, -len(lengths) % plan.rows)).view(-1, plan.rows)
        spans = by_block.amax(1).repeat_interleave(plan.rows)
    plans = plan_of_each_row(plan, lengths)
    winners = []
    for row, (start, length) in enumerate(zip(window_starts, lengths.tolist(), strict=True)):
        window = rows[row : row + 1, start : start + length]
        row_plan = plans[row]
        if isinstance(row_plan, SplitRows):
            winners.append(_select_split(problem, window, row, start, steps))
        else:
            winners.append(_select(problem, row_plan, window, int(spans[row]), row, start, steps))
    return torch.cat(winners)


def _select(
    problem: Problem, plan: Plan, rows: torch.Tensor, span: int, first_row: int, start: int, steps: list[Step] | None
) -> torch.Tensor:
    """The winners of windows of one start and length. Their parts are laid out for `span` elements."""
    keys = ordered_keys(rows, problem.largest, problem.magnitude)
    size = part_length(span, parts_of(problem, plan))
    candidates = []
    found = []
    for part in range(parts_of(problem, plan)):
        first = min(part * size, span)
        stretch = keys[:, first : first + size]
        part_numbers = (first_row + torch.arange(len(keys))) * parts_of(problem, plan) + part
        if isinstance(plan, BinnedRows):
            bounds = _binned_bounds(problem, plan, rows, keys, part_numbers)
        else:
            bounds = _bounds(problem, plan, stretch, min(size, span - first), part_numbers)
        survivors = _reaching(stretch, bounds)
        counts = survivors.sum(1, keepdim=True)
        bound_too_high = counts < problem.k  # Then the kernels read the part again, and every element takes part.
        candidates.append(first + _rank(stretch, survivors | bound_too_high, problem.k))
        found.append((start + first, bounds, counts))
    indices = torch.cat(candidates, 1)
    if len(candidates) > 1 and indices.numel():
        # The parts are in the order of their indices, and so are the ties within each. So a stable merge is enough.
        indices = indices.gather(1, stable_top(keys.gather(1, indices), min(problem.k, indices.shape[1])))
    indices = pad(start + indices, (0, problem.k - indices.shape[1]), value=-1)

    if steps is None:
        return indices
    for row in range(len(keys)):
        parts = []
        for first, bounds, counts in found:
            key = None if bounds is None else int(bounds.keys[row])
            position = None if bounds is None or bounds.positions is None else first + int(bounds.positions[row])
            parts.append(Found(key, position, int(counts[row])))
        steps += part_steps(problem, plan, first_row + row, parts)
        steps.append(ranking_step(problem, first_row + row, indices[row].tolist()))
    return indices


def _select_split(
    problem: Problem, window: torch.Tensor, row: int, start: int, steps: list[Step] | None
) -> torch.Tensor:
    """Which block takes which part differs from run to run, and their samples with it. So no bound is modelled."""
    keys = ordered_keys(window, problem.largest, problem.magnitude)
    winners = start + stable_top(keys, min(problem.k, keys.shape[1]))
    if steps is not None:
        steps += [Split(row), ranking_step(problem, row, winners[0].tolist())]
    return pad(winners, (0, problem.k - winners.shape[1]), value=-1)


def _bounds(problem: Problem, plan: Plan, keys: torch.Tensor, span: int, part_numbers: torch.Tensor) -> _Bounds | None:
    """The first bound of one part of each row. `part_numbers` count the parts of all rows."""
    match plan:
        case ShortRows():
            return _kth_group_best(problem, plan, keys) if plan.each > plan.slots_each else None
        case Columns():  # the bound that columns.cu takes from its first tile
            positions, rank = column_sample(problem, plan, span, keys.shape[1])
            return _kth(keys, positions.expand(len(keys), -1), rank)
        case LongRows() if held_items_per_thread(problem, plan):
            return _kth_thread_best(keys, plan.sieve.threads, problem.k)
        case LongRows():
            return _guess(keys, plan.sieve.threads, plan.sieve.sample_every, plan.sieve.sample_rank, part_numbers)
        case LargeK():
            if not (plan.buckets and plan.sample_every):
                return None
            sampled = large_k_sampling.sampled_positions(keys.shape[1], plan, part_numbers)
            return _kth_best_of_groups(keys, sampled, groups_of(plan.buckets), plan.sample_rank)
    raise TypeError(f"{type(plan).__name__} has no bound of its own")


def _binned_bounds(
    problem: Problem, plan: BinnedRows, rows: torch.Tensor, keys: torch.Tensor, row_numbers: torch.Tensor
) -> _Bounds | None:
    """The twin of take_row in binned_rows.cu. The survivors of a held row are the elements up to its first cut."""
    length = rows.shape[1]
    if length <= problem.k:
        return None
    if plan.stream and length > plan.max_held:
        return _guess(keys, plan.stream.threads, plan.stream.sample_every, plan.stream.sample_rank, row_numbers)
    bins = bins_of(problem, plan, rows)
    cut = bins.kthvalue(problem.k, keepdim=True).values
    return _Bounds(keys.where(bins <= cut, torch.iinfo(keys.dtype).max).amin(1, keepdim=True), None)


def _kth_group_best(problem: Problem, plan: ShortRows, keys: torch.Tensor) -> _Bounds:
    """The twin of from_certain_bound in short_rows.cu."""
    nan_is_worst = problem.dtype.is_floating_point and not problem.largest
    last = torch.nan if nan_is_worst else worst_value(problem.dtype, problem.largest, problem.magnitude)
    worst = int(ordered_keys(torch.tensor(last, dtype=problem.dtype), problem.largest, problem.magnitude))
    padded = pad(keys, (0, plan.team * plan.each - keys.shape[1]), value=0)
    padded[:, keys.shape[1] :] = worst
    by_lane = padded.view(len(keys), -1, plan.team, short_load_width(problem, plan)).transpose(1, 2)
    bests = by_lane.reshape(len(keys), plan.team, -1, groups_per_thread(problem, plan)).amax(2).flatten(1)
    return _Bounds(bests.topk(problem.k).values[:, -1:], None)


def _kth_thread_best(keys: torch.Tensor, threads: int, k: int) -> _Bounds | None:
    """The twin of the bound in filter_held_row.cuh."""
    length = keys.shape[1]
    if length < k:
        return None
    positions = held_positions(length, threads)[:, :length]
    positions = torch.where(positions < length, positions, positions[0])  # Repeating one changes no thread's best.
    return _kth(keys, positions.gather(0, keys[:, positions].argmax(1)).sort().values, k)


def _guess(keys: torch.Tensor, threads: int, every: int, rank: int, seeds: torch.Tensor) -> _Bounds | None:
    """The twin of Sample and bound_from_bests in topklab/bound.cuh."""
    if not every:
        return None
    return _kth_best_of_groups(keys, sampled_positions(keys.shape[1], threads, every, seeds), threads, rank)


def _kth_best_of_groups(keys: torch.Tensor, sampled: torch.Tensor, groups: int, rank: int) -> _Bounds | None:
    """The rank-th best of the groups' bests, where sample number i is in group i % groups."""
    samples = sampled.shape[1]
    if samples < rank:
        return None
    first_samples = torch.arange(min(groups, samples))
    numbers = first_samples + torch.arange(0, samples, groups)[:, None]
    numbers = torch.where(numbers < samples, numbers, first_samples)  # Repeating a sample changes no group's best.
    best_samples = keys.gather(1, sampled)[:, numbers].argmax(1)  # Like the kernel, it takes the first of equals.
    return _kth(keys, sampled.gather(1, numbers.gather(0, best_samples)).sort().values, rank)


def _kth(keys: torch.Tensor, positions: torch.Tensor, rank: int) -> _Bounds | None:
    """The rank-th best of the elements at the given positions, which must be ascending. None if they are too few."""
    if positions.shape[1] < rank:
        return None
    position = positions.gather(1, stable_top(keys.gather(1, positions), rank)[:, -1:])
    return _Bounds(keys.gather(1, position), position)


def _reaching(keys: torch.Tensor, bounds: _Bounds | None) -> torch.Tensor:
    if bounds is None:
        return torch.ones_like(keys, dtype=torch.bool)
    if bounds.positions is None:
        return keys >= bounds.keys
    early_enough = torch.arange(keys.shape[1]) <= bounds.positions
    return (keys > bounds.keys) | ((keys == bounds.keys) & early_enough)


def _rank(keys: torch.Tensor, survivors: torch.Tensor, k: int) -> torch.Tensor:
    """The positions of each row's k best survivors, or of all of a shorter row. Nothing else is looked at."""
    k = min(k, keys.shape[1])
    if k == 0:
        return torch.empty(len(keys), 0, dtype=torch.int64)
    counts = survivors.sum(1, keepdim=True)
    listed = torch.arange(int(counts.max())) < counts
    positions = torch.zeros(listed.shape, dtype=torch.int64).masked_scatter(listed, survivors.nonzero()[:, 1])
    # Rows with fewer survivors are padded at the end with the lowest key, where they lose every tie.
    survivor_keys = keys.gather(1, positions).masked_fill(~listed, torch.iinfo(keys.dtype).min)
    return positions.gather(1, stable_top(survivor_keys, k))
