"""topklab.max, min, argmax and argmin, and `reduce`, which offers every form of the instruction under them."""

import builtins
import dataclasses
import functools
import math
import warnings
from typing import Any, NamedTuple

import torch

from topklab.calls import arguments
from topklab.core.device import Device
from topklab.core.errors import UnsupportedError
from topklab.core.keys import dtype_name
from topklab.core.problem import VECTOR_BYTES, Problem, address, describe
from topklab.dispatch.choice import Choice
from topklab.kernels.reduce import plan as planner
from topklab.kernels.reduce.blueprint import ROUTINES, WIDENED, Instruction, ReducePlan
from topklab.kernels.reduce.variants import variant_of
from topklab.kernels.variant import Refusal, Runner, Tensors
from topklab.ops.topk import runners
from topklab.runtime.devices import device_of

_INSTRUCTIONS = ("max", "min", "largest", "smallest")
_OUTPUTS = ("both", "values", "indices")


class Reduced(NamedTuple):
    values: Any  # a tensor, or None if it was not asked for
    indices: Any


class _Request(NamedTuple):
    instruction: str
    dim: int
    k: int
    keepdim: bool
    outputs: str
    value_dtype: torch.dtype | None
    index_dtype: torch.dtype
    variant: str | None
    plan: ReducePlan | None


def max(
    x: torch.Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    out: Any = None,
    variant: str | None = None,
    plan: ReducePlan | None = None,
) -> Any:
    """As torch.max: (values, indices) along `dim`, or without it the greatest element.

    NaN beats every number, and ties go to the lower index. `variant` is "unit", "plane" or "cube", and `plan` one from
    `plan_reduce`; by default the fastest runs.
    """
    return _extreme("max", x, dim, keepdim, out, variant, plan)


def min(
    x: torch.Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    out: Any = None,
    variant: str | None = None,
    plan: ReducePlan | None = None,
) -> Any:
    """As torch.min; see `max`. NaN beats every number here too, unlike in `topk(largest=False)`."""
    return _extreme("min", x, dim, keepdim, out, variant, plan)


def argmax(
    x: torch.Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    out: torch.Tensor | None = None,
    variant: str | None = None,
    plan: ReducePlan | None = None,
) -> torch.Tensor:
    """As torch.argmax: the indices of `max` along `dim`, or without it in the flattened tensor."""
    return _position("max", x, dim, keepdim, out, variant, plan)


def argmin(
    x: torch.Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    out: torch.Tensor | None = None,
    variant: str | None = None,
    plan: ReducePlan | None = None,
) -> torch.Tensor:
    """As torch.argmin: the indices of `min` along `dim`, or without it in the flattened tensor."""
    return _position("min", x, dim, keepdim, out, variant, plan)


def reduce(
    x: torch.Tensor,
    instruction: str,
    dim: int = -1,
    k: int = 1,
    *,
    outputs: str = "both",
    value_dtype: torch.dtype | None = None,
    index_dtype: torch.dtype = torch.int64,
    variant: str | None = None,
    plan: ReducePlan | None = None,
) -> Reduced:
    """One instruction along `dim`, which keeps k entries. The results carry no gradient.

    Args:
        instruction: "max" or "min" (k is 1), or "largest" or "smallest" for top-k.
        outputs: "values", "indices" or "both". Values alone are ranked without positions, so of tied zeros +0.0 counts
            as the greater, and NaNs come in the order of their bits.
        value_dtype: x's dtype, or float32 for a 16-bit float, or int32 for a narrower integer.
    """
    arguments.check_input(x)
    dim, k = arguments.as_dim(x, dim), arguments.as_int("k", k)
    return _run(x, _Request(instruction, dim, k, True, outputs, value_dtype, index_dtype, variant, plan))


def plan_reduce(
    x: torch.Tensor,
    instruction: str,
    dim: int = -1,
    k: int = 1,
    *,
    outputs: str = "both",
    variant: str | None = None,
    device: Device | None = None,
    slot_budget: int = planner.SLOT_BUDGET,
    unroll_budget: int = planner.UNROLL_BUDGET,
    drop_checks: bool | None = None,
) -> ReducePlan:
    """The plan that `reduce` would run, under rules that a study may change. x may be a CPU or meta tensor.

    Args:
        slot_budget: reads are scalar once k * width exceeds it.
        unroll_budget: the network is rolled once k * k exceeds it.
        drop_checks: whether a shape that divides evenly runs without bounds checks; by default for max and min.
    """
    arguments.check_input(x)
    dim, k = arguments.as_dim(x, dim), arguments.as_int("k", k)
    request = _Request(instruction, dim, k, True, outputs, None, torch.int64, variant, None)
    what = _checked_instruction(x, request)
    if x.numel() == 0 or k == 0:
        raise ValueError("no kernel runs for an empty result, so there is no plan")
    problem, _ = _problem(x, request, math.gcd(address(x), VECTOR_BYTES))
    rules: Any = {"slot_budget": slot_budget, "unroll_budget": unroll_budget, "drop_checks": drop_checks}
    return _accepted(planner.plan(variant, what, problem, device or device_of(x.device), **rules), request)


def _extreme(name: str, x: Any, dim: Any, keepdim: Any, out: Any, variant: str | None, plan: Any) -> Any:
    if isinstance(dim, torch.Tensor):
        raise TypeError(f"dim must be an int, not a tensor; the elementwise form is torch.{name}imum")
    is_bool = isinstance(x, torch.Tensor) and x.dtype == torch.bool
    x = x.view(torch.uint8) if is_bool else x
    request = _request(name, x, dim, keepdim, "values" if dim is None else "both", variant, plan)
    differentiates = x.requires_grad and torch.is_grad_enabled()
    if differentiates and out is not None:
        raise RuntimeError("out= does not support automatic differentiation, but an argument requires grad")
    if dim is None:
        if x.numel() == 0:
            raise RuntimeError(f"{name} of an empty tensor needs a dim")
        value = _SharedAmongTies.apply(x, request) if differentiates else _whole_value(x, request)
        value = value.view((1,) * x.ndim) if keepdim else value
        return _into(out, value.view(torch.bool) if is_bool else value)
    values, indices = _run(x, request)
    if differentiates:
        values = x.gather(dim, indices) if keepdim or not x.ndim else x.gather(dim, indices.unsqueeze(dim)).squeeze(dim)
    values = values.view(torch.bool) if is_bool else values
    if out is not None:
        arguments.check_out(out, values, torch.int64)
        values, indices = _into(out[0], values), _into(out[1], indices)
    return getattr(torch.return_types, name)((values, indices))


def _position(name: str, x: Any, dim: Any, keepdim: Any, out: Any, variant: str | None, plan: Any) -> torch.Tensor:
    request = _request(name, x, dim, keepdim, "indices", variant, plan)
    if dim is not None:
        return _into(out, _run(x, request).indices)
    if x.numel() == 0:
        raise IndexError(f"arg{name} of an empty tensor needs a dim")
    position = _whole_position(x.detach(), request)
    return _into(out, position.view((1,) * x.ndim) if keepdim else position)


def _request(name: str, x: Any, dim: Any, keepdim: Any, outputs: str, variant: str | None, plan: Any) -> _Request:
    arguments.check_input(x)
    if not isinstance(keepdim, bool):
        raise TypeError(f"keepdim must be a bool, not {type(keepdim).__name__}")
    dim, keepdim = (0, False) if dim is None else (arguments.as_dim(x, dim), keepdim)
    return _Request(name, dim, 1, keepdim, outputs, None, torch.int64, variant, plan)


def _whole_value(x: torch.Tensor, request: _Request) -> torch.Tensor:
    """Order does not matter, so x is read as it lies in memory: in one go if it has no gaps, else run by run."""
    if not x.is_contiguous():
        x = x.permute(sorted(range(x.ndim), key=x.stride, reverse=True))
    if x.ndim > 1 and not x.is_contiguous():
        x = _run(x, request._replace(dim=x.ndim - 1, plan=None)).values
    return _run(x if x.ndim == 1 else x.view(-1), request).values


def _whole_position(x: torch.Tensor, request: _Request) -> torch.Tensor:
    """The first winner of all is the first winner of the first row that has one, so nothing need be flattened."""
    if x.ndim == 1 or x.is_contiguous():
        return _run(x if x.ndim == 1 else x.view(-1), request).indices
    values, columns = _run(x, request._replace(dim=x.ndim - 1, outputs="both", plan=None))
    row = _run(values.view(-1), request).indices
    return columns.take(row).add_(row, alpha=x.shape[-1])


class _SharedAmongTies(torch.autograd.Function):
    """A whole tensor's max or min. As in torch, the elements that equal it share its gradient evenly."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, request: _Request) -> torch.Tensor:
        value = _whole_value(x, request)
        ctx.save_for_backward(x, value)
        return value

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:  # type: ignore[override]
        x, value = ctx.saved_tensors
        tied = (x == value) | x.isnan()  # if x holds a NaN, the value is one
        return torch.where(tied, gradient / tied.sum(), 0), None


def _into(out: Any, result: torch.Tensor) -> torch.Tensor:
    if out is None:
        return result
    if not isinstance(out, torch.Tensor):
        raise TypeError(f"out must be a tensor, not {type(out).__name__}")
    if (out.dtype, out.device) != (result.dtype, result.device):
        raise RuntimeError(f"out must be {result.dtype} on {result.device}, not {out.dtype} on {out.device}")
    if out.shape != result.shape:
        if out.numel():
            warnings.warn(f"an output of shape {tuple(out.shape)} was resized to {tuple(result.shape)}", stacklevel=4)
        out.resize_(result.shape)
    return out.copy_(result)


class _Call(NamedTuple):
    shape: tuple[int, ...]  # of the outputs
    copies: bool  # x's strides fold into no Problem
    run: Runner


def _run(x: torch.Tensor, request: _Request) -> Reduced:
    if torch.compiler.is_dynamo_compiling():  # a launch cannot be traced
        return torch.compiler.disable(_run)(x, request)
    if x.is_cuda and x.get_device() != torch._C._cuda_getDevice():
        with torch.cuda.device(x.device):
            return _run(x, request)
    x = x.resolve_neg() if x.is_neg() else x
    arguments.check_device(x)
    shape, copies, run = _prepare(x.shape, x.stride(), x.dtype, x.device, address(x) % VECTOR_BYTES, request)
    # A model fills both outputs. A kernel never touches the one that is not asked for, so x stands in for it.
    values = x.new_empty(shape, dtype=request.value_dtype) if request.outputs != "indices" or x.is_cpu else x
    indices = x.new_empty(shape, dtype=request.index_dtype) if request.outputs != "values" or x.is_cpu else x
    run(Tensors(x.contiguous() if copies else x, values, indices, None))
    return Reduced(None if request.outputs == "indices" else values, None if request.outputs == "values" else indices)


@functools.lru_cache(maxsize=8192)
def _prepare(
    shape: torch.Size, strides: tuple[int, ...], dtype: torch.dtype, where: torch.device, skew: int, request: _Request
) -> _Call:
    """Checking and planning take far longer than a launch, so they are done once per kind of call."""
    x = torch.empty_strided(shape, strides, dtype=dtype, device="meta")
    variant = variant_of(request.variant, _checked_instruction(x, request))
    kept = (request.k,) if request.keepdim and shape else ()
    out_shape = (*shape[: request.dim], *kept, *shape[request.dim + 1 :])
    if 0 in out_shape:
        return _Call(out_shape, False, lambda tensors: None)
    problem, copies = _problem(x, request, math.gcd(skew, VECTOR_BYTES))
    device = device_of(where)
    if request.plan is None:
        plan = variant.plan(problem, device)
    else:
        plan = variant.objection(problem, request.plan, device) or request.plan
    return _Call(out_shape, copies, runners.runner_of(problem, Choice(variant, _accepted(plan, request), ""), where))


def _checked_instruction(x: torch.Tensor, request: _Request) -> Instruction:
    for name, given, known in (
        ("instruction", request.instruction, _INSTRUCTIONS),
        ("outputs", request.outputs, _OUTPUTS),
        ("variant", request.variant, (None, *ROUTINES)),
    ):
        if given not in known:
            raise ValueError(f"{name} must be one of {', '.join(map(repr, known))}, not {given!r}")
    extreme = request.instruction in ("max", "min")
    if extreme and request.k != 1:
        raise ValueError(f"{request.instruction} keeps one entry, not {request.k}; use 'largest' or 'smallest'")
    if x.ndim and x.shape[request.dim] == 0:
        raise IndexError(f"cannot reduce dim {request.dim}: it is empty")
    arguments.check_call(x, request.k, request.dim, True, True, request.index_dtype)
    widens = request.value_dtype not in (None, x.dtype)
    if widens and request.value_dtype != WIDENED.get(x.dtype):
        raise TypeError(f"values of {dtype_name(x.dtype)} cannot be written as {request.value_dtype}")
    return Instruction(extreme, request.outputs != "indices", request.outputs != "values", widens)


def _problem(x: torch.Tensor, request: _Request, alignment: int) -> tuple[Problem, bool]:
    """The problem, and whether it is that of a dense copy of x."""
    largest = request.instruction in ("max", "largest")
    options = (builtins.max(request.k, 1), request.dim, largest, True, request.index_dtype)
    if problem := describe(torch.atleast_1d(x), *options):
        return dataclasses.replace(problem, alignment=alignment), False
    problem = describe(torch.empty(x.shape, dtype=x.dtype, device="meta"), *options)
    assert problem, "a dense tensor always folds"
    return problem, True


def _accepted(plan: ReducePlan | Refusal, request: _Request) -> ReducePlan:
    if isinstance(plan, Refusal):
        what = "take this input" if request.plan is None else "run this plan"
        raise UnsupportedError(f"{request.variant or 'reduce'} cannot {what}: {plan.reason}")
    return plan
