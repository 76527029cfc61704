"""The routines on the CPU: the same shares of a row and the same merge tree, with all threads at once."""

from collections.abc import Iterator

import torch
from torch.nn.functional import pad

from topklab.core.keys import bits_of, ordered_keys
from topklab.core.problem import Problem
from topklab.core.selection import stable_top
from topklab.core.trace import Step
from topklab.kernels.reduce import records
from topklab.kernels.reduce.plan import launches
from topklab.kernels.reduce.plan_types import Instruction, ReducePlan

_EMPTY = -1


def model(
    instruction: Instruction,
    problem: Problem,
    made: ReducePlan,
    rows: torch.Tensor,
    lengths: torch.Tensor | None,
    steps: list[Step] | None,
) -> torch.Tensor:
    if steps is not None:
        records.check_size(problem, made)
    keys = _keys(instruction, rows, problem.largest)
    lengths = torch.full((problem.rows,), problem.n) if lengths is None else lengths
    snapshots = []
    for lists in _stages(problem, made, _entries(keys, lengths), lengths):
        if steps is not None:
            indices = _indices(lists, problem.n)
            snapshots.append(
                torch.stack([keys.gather(1, indices.clamp(min=0).flatten(1)).view_as(indices), indices], -1)
            )
    if steps is not None:
        steps += records.steps_of(problem, made, snapshots)
    return _indices(lists[:, 0], problem.n)


def select(instruction: Instruction, problem: Problem, _: ReducePlan, rows: torch.Tensor, *__: None) -> torch.Tensor:
    """The same winners of whole rows without the threads: the CPU path when no routine is named."""
    keys = _keys(instruction, rows, problem.largest)
    return keys.argmax(1, keepdim=True) if problem.k == 1 else stable_top(keys, problem.k)


def _keys(instruction: Instruction, x: torch.Tensor, largest: bool) -> torch.Tensor:
    """The twin of the rankings in instructions.cuh."""
    if not x.is_floating_point():
        return ordered_keys(x, largest)
    bits = bits_of(x)
    nan_beats_lowest = instruction.extreme and not largest
    highest = torch.iinfo(bits.dtype).max
    if instruction.indices:
        keys = ordered_keys(x, largest)
        return keys.masked_fill_(x.isnan(), highest) if nan_beats_lowest else keys
    total = torch.where(bits < 0, bits ^ highest, bits)
    nans = round(1 / torch.finfo(x.dtype).eps) - 1  # of one sign
    if largest:
        return total - nans
    return ~total - nans if nan_beats_lowest else ~(total - nans)


def _entries(keys: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
    """A non-negative int64 per element, greater for a better one. 64-bit keys make room by becoming their ranks."""
    ranks = keys.unique(return_inverse=True)[1] if keys.itemsize == 8 else keys.long() - torch.iinfo(keys.dtype).min
    n = keys.shape[1]
    positions = torch.arange(n)
    return ranks.mul_(n).add_(positions.flip(0)).masked_fill_(positions >= lengths[:, None], _EMPTY)


def _indices(entries: torch.Tensor, n: int) -> torch.Tensor:
    """Best first."""
    entries = entries.sort(descending=True).values
    return torch.where(entries == _EMPTY, -1, n - 1 - entries % n)


def _stages(problem: Problem, made: ReducePlan, entries: torch.Tensor, lengths: torch.Tensor) -> Iterator[torch.Tensor]:
    """[rows, lists, up to k] after reading, and after each merge level. Lists are sorted only to be shown."""
    k = problem.k
    along = made.blueprint.along
    members = made.settings.members
    if along == 1:
        lists = _best(_striped(entries, members), k)
        yield lists
    else:
        # Each component of a vector has a list of its own. The elements after the last whole vector join when a
        # thread merges those lists.
        tail_start = (lengths - lengths % along)[:, None]
        tail_positions = tail_start + torch.arange(along)
        tail = entries.gather(1, tail_positions.clamp(max=problem.n - 1))
        tail.masked_fill_(tail_positions >= lengths[:, None], _EMPTY)
        entries.masked_fill_(torch.arange(problem.n) >= tail_start, _EMPTY)
        lists = _best(_striped(entries, members * along), k)
        yield lists
        lists = _best(torch.cat([lists.reshape(problem.rows, members, -1), _striped(tail, members)], -1), k)
        yield lists
    for number, launch in enumerate(launches(problem, made)):
        if number > 0:  # The members of the second launch take the parts' lists in turn.
            by_member = _striped(lists.transpose(1, 2), launch.settings.team).transpose(1, 2)
            lists = _best(by_member.flatten(2), k)
            yield lists
        for _ in range(launch.settings.team.bit_length() - 1):
            lists = _best(lists.reshape(problem.rows, lists.shape[1] // 2, -1), k)
            yield lists


def _striped(items: torch.Tensor, threads: int) -> torch.Tensor:
    """[..., n] to [..., threads, n / threads], in which item i goes to thread i % threads."""
    return pad(items, (0, -items.shape[-1] % threads), value=_EMPTY).unflatten(-1, (-1, threads)).transpose(-1, -2)


def _best(entries: torch.Tensor, k: int) -> torch.Tensor:
    return entries if entries.shape[-1] <= k else entries.topk(k, sorted=False).values
