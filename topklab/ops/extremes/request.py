"""A call of the reduction kernel as plain data, with its checks."""

import dataclasses
import math
from typing import Any, NamedTuple

import torch

from topklab.calls import arguments
from topklab.calls.pieces import Pieces, problem_and_pieces
from topklab.core.keys import DTYPES, dtype_name
from topklab.core.problem import Problem
from topklab.core.torch_private import check_size
from topklab.dispatch.registry import pinned
from topklab.kernels.reduce.plan_types import ROUTINES, WIDENED, Instruction
from topklab.kernels.reduce.variants import variant_of
from topklab.kernels.variant import Origin, Variant

EXTREMES = ("max", "min")
_INSTRUCTIONS = (*EXTREMES, "largest", "smallest")
_OUTPUTS = ("both", "values", "indices")


class ReduceRequest(NamedTuple):
    dim: int | None  # None stands for the whole tensor.
    keepdim: bool
    instruction: str
    outputs: str
    variant: str | None = None
    plan: Any = None
    k: int = 1
    value_dtype: torch.dtype | None = None
    index_dtype: torch.dtype = torch.int64


def check(request: ReduceRequest, x: Any) -> None:
    for name, given, known in (
        ("instruction", request.instruction, _INSTRUCTIONS),
        ("outputs", request.outputs, _OUTPUTS),
        ("variant", routine_of(request), (None, *ROUTINES)),
    ):
        if given not in known:
            raise ValueError(f"{name} must be one of {', '.join(map(repr, known))}, not {given!r}")
    is_extreme = request.instruction in EXTREMES
    takes_bool = is_extreme and request.outputs != "indices"  # As in torch, argmax does not.
    arguments.check_input(x, (*DTYPES, torch.bool) if takes_bool else DTYPES)
    if is_extreme and request.k != 1:
        raise ValueError(f"{request.instruction} keeps one entry, not {request.k}; use 'largest' or 'smallest'")
    if request.value_dtype not in (None, x.dtype, WIDENED.get(x.dtype)):
        raise TypeError(f"values of {dtype_name(x.dtype)} cannot be written as {request.value_dtype}")
    if request.dim is None:
        name, error = ("arg", IndexError) if request.outputs == "indices" else ("", RuntimeError)
        check_size(x.numel() > 0, lambda: f"{name}{request.instruction} of an empty tensor needs a dim", error)
        return
    dim = arguments.as_dim(x, request.dim)
    n = x.shape[dim] if x.ndim else 1
    check_size(n > 0, lambda: f"cannot reduce dim {dim}: it is empty", IndexError)
    arguments.check_index_dtype(request.index_dtype, dim, n)
    arguments.check_k(request.k, dim, n)


def routine_of(request: ReduceRequest) -> str | None:
    """The name that the request gives or, for a fork, the name of the variant that it was copied from."""
    origin = _origin_of(request)
    return origin.variant if origin else request.variant


def variant_for(request: ReduceRequest, x: torch.Tensor) -> Variant:
    installed = variant_of(routine_of(request), instruction_of(request, x))
    origin = _origin_of(request)
    return origin.with_fork_files(installed) if origin else installed


def _origin_of(request: ReduceRequest) -> Origin | None:
    fork = pinned().get(request.variant) if request.variant else None
    return fork.origin if fork else None


def instruction_of(request: ReduceRequest, x: torch.Tensor) -> Instruction:
    return Instruction(
        extreme=request.instruction in EXTREMES,
        values=request.outputs != "indices",
        indices=request.outputs != "values",
        widens=request.value_dtype not in (None, x.dtype),
    )


def problem_of(request: ReduceRequest, x: torch.Tensor) -> tuple[Problem, Pieces | None]:
    """If the request is for the whole tensor, x must be one that `as_one_row` takes."""
    if request.dim is None or x.ndim == 0:
        row, dim = as_one_row(request, x), 0
        assert row is not None
    else:
        row, dim = x, request.dim % x.ndim
    largest = request.instruction in ("max", "largest")
    problem, pieces = problem_and_pieces(row, request.k or 1, dim, largest=largest, index_dtype=request.index_dtype)
    if x.dtype == torch.bool:
        problem = dataclasses.replace(problem, dtype=torch.uint8)
    return problem, pieces


def as_one_row(request: ReduceRequest, x: torch.Tensor) -> torch.Tensor | None:
    """The whole tensor as a view of one dimension, or None if its strides do not allow that."""
    if x.ndim == 1:
        return x
    x = in_reading_order(request, x)
    return x.view(math.prod(x.shape)) if x.is_contiguous() else None


def in_reading_order(request: ReduceRequest, x: torch.Tensor) -> torch.Tensor:
    """Where no index is asked for, the order of the elements does not matter, so x is read as it lies in memory."""
    if request.outputs == "values":
        return x.permute(sorted(range(x.ndim), key=x.stride, reverse=True))
    return x
