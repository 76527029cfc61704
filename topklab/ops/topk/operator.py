"""torch.ops.topklab.topk: what compilers, transforms and dispatch modes see of topk."""

from typing import Any

import torch
from torch._functorch.utils import enable_single_level_autograd_function

from topklab.calls import arguments, eager, gradient
from topklab.calls.eager import Pair
from topklab.calls.library import LIBRARY, define, untraced
from topklab.dispatch.registry import lookup


def _fake(
    x: torch.Tensor,
    k: int,
    dim: int,
    largest: bool,
    sorted: bool,
    lengths: torch.Tensor | None,
    index_dtype: torch.dtype,
    variant: str | None,
) -> Pair:
    """k and the sizes may be symbolic, or known only from data, so nothing here branches on them."""
    arguments.check_input(x)
    dim = arguments.as_dim(x, dim)
    n = x.shape[dim] if x.ndim else 1
    for holds in (k >= 0, k <= n):
        torch._check(holds, lambda: arguments.k_out_of_range(k, dim, n))
    if isinstance(n, int):
        arguments.check_reach(index_dtype, dim, n)
    if lengths is not None:
        arguments.check_lengths(lengths, x, dim)
    if variant is not None:
        lookup(variant)
    shape = [k if d == dim else size for d, size in enumerate(x.shape)]
    return x.new_empty(shape), x.new_empty(shape, dtype=index_dtype)


TOPK = define(
    "topk",
    "(Tensor x, SymInt k, int dim, bool largest, bool sorted, Tensor? lengths, ScalarType index_dtype, str? variant)"
    " -> (Tensor values, Tensor indices)",
    eager.select,
    _fake,
)


def _with_derivatives(
    keyset: torch.DispatchKeySet, x: torch.Tensor, k: int, dim: int, largest: bool, sorted: bool, *rest: Any
) -> Pair:
    sorted = sorted or gradient.is_recorded(x)
    with torch._C._AutoDispatchBelowAutograd():
        result = TOPK.redispatch(keyset & torch._C._after_autograd_keyset, x, k, dim, largest, sorted, *rest)
    with enable_single_level_autograd_function():
        return gradient.join(x, dim, result, rest[0] is not None)


def _batched(
    info: Any,
    in_dims: tuple[int | None, ...],
    x: torch.Tensor,
    k: int,
    dim: int,
    largest: bool,
    sorted: bool,
    lengths: torch.Tensor | None,
    *rest: Any,
) -> tuple[Pair, tuple[int, int]]:
    """One call for the whole batch, which becomes the leading dimension."""

    def batch_first(t: torch.Tensor, at: int | None) -> torch.Tensor:
        return t.expand(info.batch_size, *t.shape) if at is None else t.movedim(at, 0)

    x = batch_first(x, in_dims[0])
    lengths = None if lengths is None else batch_first(lengths, in_dims[5]).flatten()
    scalars = x.ndim == 1
    dim = arguments.dim_among(x.ndim - 1, dim) + 1
    if scalars:  # a 0-dim result holds the element even for k=0
        x, k = x[:, None], k or 1
    values, indices = TOPK(x, k, dim, largest, sorted, lengths, *rest)
    return ((values[:, 0], indices[:, 0]) if scalars else (values, indices)), (0, 0)


LIBRARY.impl("topk", untraced(_with_derivatives), "Autograd", with_keyset=True)
torch.library.register_vmap("topklab::topk", _batched, lib=LIBRARY)
