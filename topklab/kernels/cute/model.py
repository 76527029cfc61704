"""The kernels' algorithms on the CPU, all rows at once."""

import torch
from torch.nn.functional import pad

from topklab.core.integers import next_power_of_two
from topklab.core.keys import ordered_keys
from topklab.core.problem import Problem
from topklab.core.trace import Step
from topklab.kernels.cute import network, records
from topklab.kernels.cute.device.sizes import BINS, PASSES
from topklab.kernels.cute.plan import RadixPlan, RegisterPlan, radix_width

_HALF_RANGE = 1 << 31


def register(
    problem: Problem, plan: RegisterPlan, rows: torch.Tensor, lengths: torch.Tensor | None, steps: list[Step] | None
) -> torch.Tensor:
    stages = network.register_network(plan.width, problem.k)
    if steps is not None:
        records.check_size(problem.rows, records.trace_words(0, stages, plan.width))
    indices = torch.arange(problem.n).where(_in_row(problem, lengths), -1)
    entries = network.entries_of(ordered_keys(rows, problem.largest), indices)
    snapshots = _run(stages, entries, plan.width, stable=True, traced=steps is not None)
    if steps is not None:
        steps += records.register_steps(stages, snapshots)
    return network.indices_in(snapshots[-1][:, : problem.k])


def radix(
    stable: bool,
    problem: Problem,
    plan: RadixPlan,
    rows: torch.Tensor,
    lengths: torch.Tensor | None,
    steps: list[Step] | None,
) -> torch.Tensor:
    """Unless `stable`, this is one schedule of the fast mode: the one in which threads reach the counters by index."""
    stages = network.radix_network(problem.k, problem.sorted)
    if steps is not None:
        records.check_size(problem.rows, records.trace_words(PASSES, stages, radix_width(problem.k)))
    in_row = _in_row(problem, lengths)
    unsigned = (ordered_keys(rows, problem.largest).long() + _HALF_RANGE).masked_fill_(~in_row, -1)
    threshold, ties, passes = _select(unsigned, in_row.sum(1, keepdim=True).clamp(max=problem.k))
    indices = _gather(unsigned, threshold, ties, problem.k)
    entries = network.entries_of(unsigned.gather(1, indices.clamp(min=0)) - _HALF_RANGE, indices)
    snapshots = _run(stages, entries, next_power_of_two(problem.k), stable, traced=steps is not None)
    if steps is not None:
        steps += records.radix_steps(passes, stages, snapshots, problem.k, stable)
    return network.indices_in(snapshots[-1][:, : problem.k])


def _in_row(problem: Problem, lengths: torch.Tensor | None) -> torch.Tensor:
    return torch.arange(problem.n) < (torch.full((problem.rows, 1), problem.n) if lengths is None else lengths[:, None])


def _select(unsigned: torch.Tensor, remaining: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The k-th key, how many of its ties win, and the passes' records. A key of -1 is past its row's end."""
    row = torch.arange(len(unsigned)).repeat_interleave(unsigned.shape[1])
    keys = unsigned.flatten()
    prefix = torch.zeros_like(remaining)
    passes = []
    for shift in range(8 * PASSES - 8, -1, -8):
        (matching,) = ((keys >> (shift + 8)) == prefix.flatten()[row]).nonzero(as_tuple=True)
        row = row[matching]
        keys = keys[matching]
        histogram = (
            (row * BINS + ((keys >> shift) & (BINS - 1))).bincount(minlength=len(unsigned) * BINS).view(-1, BINS)
        )
        above = histogram.sum(1, keepdim=True) - histogram.cumsum(1)
        byte = (above >= remaining.clamp(min=1)).sum(1, keepdim=True)
        prefix = (prefix << 8) | byte
        remaining = remaining - above.gather(1, byte)
        passes.append(torch.cat((histogram, byte, remaining), 1))
    return prefix, remaining, torch.stack(passes, 1)


def _gather(unsigned: torch.Tensor, threshold: torch.Tensor, ties: torch.Tensor, k: int) -> torch.Tensor:
    """The winners' indices by slot: the keys above the threshold, then its first ties, then -1."""
    above = unsigned > threshold
    tied = unsigned == threshold
    tie_number = tied.cumsum(1)
    slots = torch.where(above, above.cumsum(1), above.sum(1, keepdim=True) + tie_number)
    row, index = (above | (tied & (tie_number <= ties))).nonzero(as_tuple=True)
    return torch.full((len(unsigned), k), -1).index_put_((row, slots[row, index] - 1), index)


def _run(
    stages: list[network.Stage], entries: torch.Tensor, width: int, stable: bool, traced: bool
) -> list[torch.Tensor]:
    """The entries before the network and after each stage; unless `traced`, only the last of these."""
    snapshots = [pad(entries, (0, width - entries.shape[1]), value=network.EMPTY)]
    for stage in stages:
        snapshots = [*(snapshots if traced else ()), network.exchange(snapshots[-1], stage, stable)]
    return snapshots
