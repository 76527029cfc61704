"""topklab.topk."""

from typing import Any

import torch

from topklab.calls import arguments, arrays, eager, gradient
from topklab.calls.eager import Pair, forget_plans
from topklab.calls.library import is_plain, untraced
from topklab.core.errors import UnsupportedError
from topklab.ops.topk.operator import TOPK

__all__ = ["forget_plans", "topk"]

_Result = torch.return_types.topk


def topk(
    x: Any,
    k: int,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
    *,
    out: tuple[Any, Any] | None = None,
    variant: str | None = None,
    plan: Any = None,
    lengths: Any = None,
    index_dtype: Any = torch.int64,
) -> torch.return_types.topk:
    """The first k entries of a stable sort of x along `dim`, as (values, indices).

    NaN of either sign ranks above +inf, the two zeros tie, and ties go to the lower index in both directions.

    Args:
        x: a tensor; or a NumPy or CuPy array, and then the results are arrays of its kind.
        sorted: if False, the same winners come in any order.
        out: a (values, indices) pair to write into; resized if need be.
        variant: a name from `topklab.variants()`. On a CPU tensor its model runs.
        plan: a plan from `topklab.explain`, edited or not. For eager calls only.
        lengths: one integer per row, on x's device: only that many elements of the row count. Slots that a short
            row cannot fill come last, with index -1 and the worst value of the dtype.
        index_dtype: torch.int64 or torch.int32.
    """
    if not (is_plain(x) and (lengths is None or is_plain(lengths))):
        options = {"variant": variant, "plan": plan, "lengths": lengths, "index_dtype": index_dtype}
        return _Result(_indirectly(x, k, dim, largest, sorted, out, options))
    # 2.0 and True hash as 2 and 1, so only exact types may skip the checks on a known call.
    if not (type(k) is type(dim) is int and type(largest) is type(sorted) is bool):
        k, dim = arguments.check_call(x, k, dim, largest, sorted, index_dtype)
    if out is not None:
        arguments.check_out(out, x, index_dtype)
    elif gradient.is_recorded(x):
        result = eager.select(x, k, dim, largest, True, lengths, index_dtype, variant, plan)
        return _Result(gradient.join(x, dim, result, lengths is not None))
    return _Result(eager.select(x, k, dim, largest, sorted, lengths, index_dtype, variant, plan, out))


def _indirectly(x: Any, k: Any, dim: Any, largest: Any, sorted: Any, out: Any, options: dict[str, Any]) -> Pair:
    """An array goes by way of a tensor, and a tensor that is not plain by way of the operator."""
    if torch.compiler.is_dynamo_compiling() and not (isinstance(x, torch.Tensor) and options["plan"] is None):
        return tuple(_topk_outside_the_graph(x, k, dim, largest, sorted, out=out, **options))
    if not isinstance(x, torch.Tensor) and arrays.library_of(x):
        return arrays.topk_of_array(topk, x, k, dim, largest, sorted, out, options)
    lengths, index_dtype = options["lengths"], options["index_dtype"]
    k, dim = arguments.check_types(x, k, dim, largest, sorted, index_dtype)
    arguments.check_device(x, meta=True)
    if lengths is not None:
        arguments.check_lengths(lengths, x, dim)
    if options["plan"] is not None:
        raise UnsupportedError(
            "plan= needs a plain eager call, with no transform, dispatch mode or tensor subclass; "
            "a plan that topklab.autotune has stored serves every kind of call"
        )
    if out is not None:
        arguments.check_out(out, x, index_dtype)
    values, indices = TOPK(x, k, dim, largest, sorted, lengths, index_dtype, options["variant"])
    if out is None:
        return values, indices
    eager.store(out[0], values)
    eager.store(out[1], indices)
    return out[0], out[1]


_topk_outside_the_graph = untraced(topk)
