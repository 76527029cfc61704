"""From a checked, non-empty call to the function that fills its outputs."""

import functools
from typing import Any

import torch

from topklab.core.keys import bits_of, ordered_keys, worst_value
from topklab.core.problem import Problem, by_row, describe
from topklab.core.selection import stable_top, stable_top_ragged
from topklab.core.trace import Step
from topklab.dispatch.choice import Choice, choose
from topklab.kernels.variant import Runner, Tensors
from topklab.runtime.devices import device_of

# A tensor whose strides fold into no Problem is copied, a slab at a time, within the scratch-memory limit.
_SLAB_SHARE, _SLAB_BYTES = 1 / 32, 1 << 20


def prepare(
    x: torch.Tensor,
    k: int,
    dim: int,
    largest: bool,
    sorted: bool,
    index_dtype: torch.dtype,
    lengths_dtype: torch.dtype | None,
    variant: str | None,
    plan: Any,
) -> Runner:
    """A runner for every tensor with x's shape, strides, dtype, device and alignment."""
    problem = describe(x, k, dim, largest, sorted, index_dtype, lengths_dtype)
    if problem is None:
        options = (largest, sorted, index_dtype, lengths_dtype, variant, plan)
        return functools.partial(_run_in_slabs, k, dim, options, max(_SLAB_BYTES, int(x.nbytes * _SLAB_SHARE)))
    if x.is_cpu and variant is None and plan is None:
        return functools.partial(run_on_cpu, problem, None, None)
    return runner_of(problem, choose(problem, device_of(x.device), variant, plan), x.device)


def runner_of(problem: Problem, choice: Choice, where: torch.device) -> Runner:
    """The variant's kernels on a GPU, its model on the CPU."""
    if where.type == "cpu":
        return functools.partial(run_on_cpu, problem, choice, None)
    return choice.variant.prepare(problem, choice.plan)


def run_on_cpu(problem: Problem, choice: Choice | None, steps: list[Step] | None, tensors: Tensors) -> None:
    """A variant's model, or without one torch's own selection, made stable."""
    rows = by_row(tensors.x.detach(), problem, problem.n, problem.strides).reshape(problem.rows, problem.n)
    lengths = None if tensors.lengths is None else tensors.lengths.flatten().long().clamp(0, problem.n)
    if choice:
        indices = choice.variant.model(problem, choice.plan, rows, lengths, steps)
    elif lengths is None:
        indices = stable_top(ordered_keys(rows, problem.largest), problem.k)
    else:
        indices = stable_top_ragged(ordered_keys(rows, problem.largest), problem.k, lengths)
    values = bits_of(rows).gather(1, indices.clamp(min=0)).view(problem.dtype)
    values.masked_fill_(indices < 0, worst_value(problem.dtype, problem.largest))
    for target, result in ((tensors.values, values), (tensors.indices, indices)):
        view = by_row(target, problem, problem.k, problem.out_strides)
        view.copy_(result.view(view.shape))


def _run_in_slabs(k: int, dim: int, options: tuple[Any, ...], slab_bytes: int, tensors: Tensors) -> None:
    x, values, indices, lengths = tensors
    if x.nbytes <= slab_bytes or describe(x, k, dim):
        x = x if describe(x, k, dim) else x.contiguous()
        dense = Tensors(
            x,
            values.new_empty(values.shape),
            indices.new_empty(indices.shape),
            None if lengths is None else lengths.contiguous(),
        )
        prepare(x, k, dim, *options)(dense)
        values.copy_(dense.values)
        indices.copy_(dense.indices)
        return
    split = min((d for d in range(x.ndim) if d != dim and x.shape[d] > 1), key=x.size)
    half = x.shape[split] // 2
    for start, size in ((0, half), (half, x.shape[split] - half)):
        part = Tensors(
            x.narrow(split, start, size),
            values.narrow(split, start, size),
            indices.narrow(split, start, size),
            None if lengths is None else lengths.narrow(split - (split > dim), start, size),
        )
        _run_in_slabs(k, dim, options, slab_bytes, part)
