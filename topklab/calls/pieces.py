"""Ranking a view whose rows the kernels cannot address.

A kernel finds a row by two strides, in the input and in the outputs alike. Most other views only have their dimensions
in another order, as after `transpose`. They are read in place with the dimensions sorted by stride, into outputs of
that order, which are then copied. A view that has gaps in many dimensions is run one index at a time along the
shortest of them, until what is left has two strides or is small enough to copy.
"""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from topklab.core.integers import ceil_div
from topklab.core.problem import VECTOR_BYTES, Problem, address, describe
from topklab.runtime.program import Runner, addresses_of

# A piece that is copied counts as scratch memory, so it may take only this share of the input, or else this size.
_MAX_COPIED_SHARE = 1 / 32
_MAX_COPIED_BYTES = 1 << 20


class Pieces(NamedTuple):
    """How a top-k along `dim` is cut up. The runner of a piece takes (x, lengths, values, indices)."""

    dim: int
    k: int
    looped: tuple[int, ...]  # The dimensions that are run one index at a time.
    kept: tuple[int, ...]  # A piece has these dimensions, and then `dim`.
    copies: bool  # Whether each piece is made contiguous first.

    def around(self, run_piece: Runner) -> Runner:
        """The runner of the whole input."""

        def run(tensors: Sequence[Any], _: list[int]) -> None:
            x, lengths, *outputs = tensors
            order = (*self.looped, *self.kept, self.dim)
            shape = [self.k if d == self.dim else size for d, size in enumerate(x.shape)]
            strides = self._staging_strides(shape)
            staged: list[Any] = [
                output if output is None else output.new_empty_strided(shape, strides) for output in outputs
            ]
            if lengths is not None:
                lengths = lengths.unsqueeze(self.dim).permute(order).contiguous()
            x_view, *staged_views = (t if t is None else t.permute(order) for t in (x, *staged))
            for index in itertools.product(*(range(x.shape[d]) for d in self.looped)):
                piece: list[Any] = [
                    t[index] if index and t is not None else t for t in (x_view, lengths, *staged_views)
                ]
                if self.copies:
                    piece[0] = piece[0].contiguous()
                run_piece(piece, addresses_of(piece))
            for output, result in zip(outputs, staged, strict=True):
                if output is not None:
                    output.copy_(result if result.ndim == output.ndim else result.squeeze(self.dim))

        return run

    def _staging_strides(self, shape: list[int]) -> list[int]:
        """Strides under which each piece's outputs are dense, and start at an address that suits a vector store."""
        strides = [0] * len(shape)
        step = 1
        for d in reversed((*self.kept, self.dim)):
            strides[d] = step
            step *= shape[d]
        step = ceil_div(step, VECTOR_BYTES) * VECTOR_BYTES
        for d in reversed(self.looped):
            strides[d] = step
            step *= shape[d]
        return strides


def problem_and_pieces(x: torch.Tensor, k: int, dim: int, **options: Any) -> tuple[Problem, Pieces | None]:
    """The problem of a call, or else that of one piece of it. `options` are those of `describe`."""
    if problem := describe(x, k, dim, **options):
        return problem, None
    looped: list[int] = []
    kept = sorted((d for d in range(x.ndim) if d != dim), key=x.stride, reverse=True)
    max_copied_bytes = max(_MAX_COPIED_BYTES, x.nbytes * _MAX_COPIED_SHARE)
    while True:
        shape = [x.shape[d] for d in (*kept, dim)]
        piece = torch.empty_strided(shape, [x.stride(d) for d in (*kept, dim)], dtype=x.dtype, device="meta")
        if problem := describe(piece, k, **options):
            # The pieces start at different addresses, and the plan must suit the least aligned of them.
            alignment = math.gcd(VECTOR_BYTES, address(x), *(x.stride(d) * x.itemsize for d in looped))
            return dataclasses.replace(problem, alignment=alignment), Pieces(dim, k, tuple(looped), tuple(kept), False)
        if piece.nbytes <= max_copied_bytes:
            return dense_problem(piece, k, **options), Pieces(dim, k, tuple(looped), tuple(kept), True)
        shortest = min(kept, key=x.size)
        kept.remove(shortest)
        looped.append(shortest)


def dense_problem(x: torch.Tensor, k: int, dim: int = -1, **options: Any) -> Problem:
    """The problem of a contiguous copy of x."""
    problem = describe(torch.empty(x.shape, dtype=x.dtype, device="meta"), k, dim, **options)
    assert problem, "the strides of a contiguous tensor always fold"
    return problem
