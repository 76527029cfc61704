"""Values on which the sieve's first bound often fails: smooth ones, and ones that are built against its sample.

In smooth rows neighbours are alike, so a run of sampled elements says little more than one does:

    periodic           A sine wave with a little noise.
    walk               A random walk.
    one_periodic_row   One such wave among normal rows. The batch must not wait long for it.

Hostile rows are built from the plan that they will meet. Each is a ramp with some elements moved up or down:

    spikes   Just enough sampled elements stand out to make the guess too high. The whole first read is lost.
    dips     Every sampled element is low, so nearly everything survives.
    late     Only the end of the row survives, but more of it than the buffer holds. The first read is lost too.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch

from topklab.core.problem import Problem, describe
from topklab.dispatch.choice import choose
from topklab.kernels.sieve import large_k_sampling
from topklab.kernels.sieve.plan_types import Columns, LargeK, LongRows, Plan
from topklab.kernels.sieve.sampling import column_sample, held_positions, sampled_positions
from topklab.kernels.sieve.sizes import column_capacity, held_items_per_thread, part_length
from topklab.kernels.sieve.tracing import parts_of
from topklab.kernels.sieve.transposed_problem import inner_problem_and_plan
from topklab.lab.bench.workloads import Workload
from topklab.runtime.devices import device_of

SMOOTH = ("periodic", "walk", "one_periodic_row")
HOSTILE = ("spikes", "dips", "late")
_PERIOD = 144  # It shares a factor with many strides that a sample could have.
_NOISE = 0.01


class _Sample(NamedTuple):
    positions: torch.Tensor  # [rows, samples], within a part. The first `rank` of them go to different threads.
    rank: int
    capacity: int


def fill(x: torch.Tensor, workload: Workload, kind: str) -> None:
    """Overwrite a tensor of the workload's shape with smooth or hostile values, in which the largest win."""
    if kind in SMOOTH:
        rows = smooth_rows(workload.rows, workload.n, kind, x.device)
    else:
        problem = describe(x, workload.k, workload.dim)
        assert problem, "a dense tensor always folds"
        rows = hostile_rows(problem, choose(problem, device_of(x.device), "sieve").plan, kind, x.device)
    x.movedim(workload.dim, -1).copy_(rows)


def smooth_rows(rows: int, n: int, kind: str, where: torch.device, period: int = _PERIOD) -> torch.Tensor:
    """[rows, n] floats, drawn from the global generator."""
    if kind not in SMOOTH:
        raise ValueError(f"kind must be one of {', '.join(SMOOTH)}, not {kind!r}")
    normal = torch.randn(rows, n, device=where)
    if kind == "walk":
        return normal.cumsum(1)
    wave = torch.sin(torch.arange(n, device=where) % period * (2 * torch.pi / period))
    normal[: 1 if kind == "one_periodic_row" else rows].mul_(_NOISE).add_(wave)
    return normal


def hostile_rows(problem: Problem, plan: Plan, kind: str, where: torch.device) -> torch.Tensor:
    """[rows, n] floats in which the largest win. A plan that takes no sample gets the plain ramp."""
    if kind not in HOSTILE:
        raise ValueError(f"kind must be one of {', '.join(HOSTILE)}, not {kind!r}")
    rows = torch.linspace(1, 2, problem.n, device=where).repeat(problem.rows, 1)
    for part, sample in _samples(*inner_problem_and_plan(problem, plan), rows):
        if kind == "spikes":
            part.scatter_(1, sample.positions[:, : sample.rank], 4)
            continue
        if kind == "late":
            part[:, : -2 * sample.capacity] -= 4
        part.scatter_(1, sample.positions, 0)
    return rows


def _samples(problem: Problem, plan: Plan, rows: torch.Tensor) -> Iterator[tuple[torch.Tensor, _Sample]]:
    """Each part of the rows that has a bound of its own, as a view, and what that bound is taken from."""
    parts = parts_of(problem, plan)
    row_numbers = torch.arange(problem.rows, device=rows.device)
    for number, part in enumerate(rows.split(part_length(problem.n, parts), 1)):
        length = part.shape[1]
        if isinstance(plan, Columns):
            positions, rank = column_sample(problem, plan, length, length)
            positions = positions.to(rows.device).expand(problem.rows, -1)
            yield part, _Sample(positions, rank, column_capacity(problem, plan))
        elif isinstance(plan, LongRows) and held_items_per_thread(problem, plan):
            # The bound is the k-th best of the threads' bests, so it falls with all threads but k - 1.
            positions = held_positions(length, plan.sieve.threads)[:, problem.k - 1 :]
            positions = positions[positions < length].to(rows.device).expand(problem.rows, -1)
            yield part, _Sample(positions, problem.k, plan.sieve.capacity)
        elif isinstance(plan, LongRows) and plan.sieve.sample_every:
            seeds = row_numbers * parts + number
            positions = sampled_positions(length, plan.sieve.threads, plan.sieve.sample_every, seeds)
            yield part, _Sample(positions, plan.sieve.sample_rank, plan.sieve.capacity)
        elif isinstance(plan, LargeK) and plan.buckets and plan.sample_every:
            positions = large_k_sampling.sampled_positions(length, plan, row_numbers)
            yield part, _Sample(positions, plan.sample_rank, plan.capacity)
