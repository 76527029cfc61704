"""Finds the sizes on both sides of every point where a variant's plan changes its kernels."""

import dataclasses

import torch

from topklab.core.problem import describe
from topklab.dispatch.choice import plan_or_refusal
from topklab.kernels.variant import Refusal

# Lines through (rows, n, k, dim); None marks the size that varies, from 1 or k up to the last number.
LINES = (
    (5, None, 4, -1, 1 << 19),
    (1, None, 33, -1, 1 << 22),
    (300, None, 16, -1, 13000),
    (3, 1000, None, -1, 1000),
    (2, 20000, None, -1, 20000),
    (None, 256, 8, -1, 16000),
    (None, 14000, 20, -1, 290),
    (40, None, 5, 0, 1 << 15),
    (None, 600, 3, 0, 600),
    (33, 700, None, 0, 700),
)


def shape_of(rows, n, dim):
    return (rows, n) if dim == -1 else (n, rows)


def problem_of(rows, n, k, dim=-1, dtype=torch.float32, **options):
    return describe(torch.empty(shape_of(rows, n, dim), dtype=dtype, device="meta"), k, dim, **options)


def _kind(variant, problem, device):
    """What must stay equal for two problems to run the same code: the kernels, or else the whole plan."""
    plan = plan_or_refusal(variant, problem, device)
    if isinstance(plan, Refusal):
        return None
    return tuple(variant.sources(problem, plan, False)) or dataclasses.astuple(plan)


def boundaries(variant, device, line, most=12):
    """(rows, n, k, dim) cases: for each change along the line, the sizes just below and just above it."""
    *fixed, dim, last = line

    def at(size):
        return (*(size if value is None else value for value in fixed), dim)

    # Multiples of 4 along n, so that a change of vector width does not count as a boundary at every step.
    step = 4 if fixed[1] is None or (fixed[0] is None and dim == 0) else 1
    low, high = -(-(fixed[2] if fixed[1] is None else 1) // step), last // step

    def changes(low, high):
        if _kind(variant, problem_of(*at(low * step)), device) == _kind(variant, problem_of(*at(high * step)), device):
            return
        if high - low == 1:
            yield low
        else:
            yield from changes(low, (low + high) // 2)
            yield from changes((low + high) // 2, high)

    found = [change for change, _ in zip(changes(low, high), range(400), strict=False)]
    if len(found) > most:
        found = [found[i * (len(found) - 1) // (most - 1)] for i in range(most)]
    sizes = {low * step, high * step} | {size for c in found for size in (c * step, c * step + 1, (c + 1) * step)}
    return [at(size) for size in sorted(sizes)]
