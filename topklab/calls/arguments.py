"""Checks of a call's arguments. Where torch.topk refuses the same thing, the exception has the same type."""

import math
import operator
from typing import Any

import torch

from topklab.core.keys import DTYPES, dtype_name

INDEX_DTYPES = (torch.int32, torch.int64)


def as_int(name: str, value: Any) -> int:
    """A symbolic int stays symbolic."""
    if type(value) in (int, torch.SymInt):
        return value
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an int, not {type(value).__name__}")
    return operator.index(value)


def check_input(x: Any) -> None:
    if not isinstance(x, torch.Tensor):
        raise TypeError(f"the input must be a torch.Tensor, not {type(x).__name__}")
    if x.layout != torch.strided or x.is_nested:
        raise NotImplementedError("the input must be a dense tensor, not a sparse or nested one")
    if x.dtype not in DTYPES:
        raise NotImplementedError(f"cannot rank {x.dtype}; the dtypes are {', '.join(map(dtype_name, DTYPES))}")


def check_device(x: torch.Tensor, meta: bool = False) -> None:
    if not (x.is_cuda or x.is_cpu or (meta and x.is_meta)):
        raise NotImplementedError(f"topklab runs on CPU and CUDA tensors, not on {x.device.type}")


def as_dim(x: torch.Tensor, dim: Any) -> int:
    """`dim` counted from the front. A 0-dim tensor has one dimension of size 1."""
    return dim_among(x.ndim, as_int("dim", dim))


def dim_among(ndim: int, dim: int) -> int:
    ndim = max(ndim, 1)
    if not -ndim <= dim < ndim:
        raise IndexError(f"dim {dim} is out of range: expected {-ndim} to {ndim - 1}")
    return dim % ndim


def check_types(x: Any, k: Any, dim: Any, largest: Any, sorted: Any, index_dtype: Any) -> tuple[int, int]:
    """The checks that read no size, and so can be traced. Returns k, which stays symbolic if it is, and dim."""
    check_input(x)
    k, dim = as_int("k", k), as_dim(x, dim)
    if not (isinstance(largest, bool) and isinstance(sorted, bool)):
        raise TypeError(f"largest and sorted must be bools, not {largest!r} and {sorted!r}")
    if index_dtype not in INDEX_DTYPES:
        raise TypeError(f"index_dtype must be torch.int32 or torch.int64, not {index_dtype!r}")
    return k, dim


def check_call(x: Any, k: Any, dim: Any, largest: Any, sorted: Any, index_dtype: Any) -> tuple[int, int]:
    """k and dim as plain non-negative ints."""
    k, dim = check_types(x, k, dim, largest, sorted, index_dtype)
    n = x.shape[dim] if x.ndim else 1
    if not 0 <= k <= n:
        raise RuntimeError(k_out_of_range(k, dim, n))
    check_reach(index_dtype, dim, n)
    return k, dim


def check_reach(index_dtype: torch.dtype, dim: int, n: int) -> None:
    if index_dtype == torch.int32 and n > 2**31:
        raise ValueError(f"int32 indices reach 2^31 elements, and dimension {dim} has {n}; use torch.int64")


def k_out_of_range(k: int, dim: int, n: int) -> str:
    return f"selected index k out of range: k is {k}, and dimension {dim} has {n} elements"


def check_lengths(lengths: Any, x: torch.Tensor, dim: int) -> None:
    """One integer per row: in the shape of x without `dim`, with `dim` kept at size 1, or flat."""
    if not isinstance(lengths, torch.Tensor) or lengths.dtype not in DTYPES or lengths.is_floating_point():
        raise TypeError(f"lengths must be an integer tensor, not {getattr(lengths, 'dtype', type(lengths).__name__)}")
    if lengths.device != x.device:
        raise RuntimeError(f"lengths is on {lengths.device} and the input on {x.device}; they must be on one device")
    before, after = tuple(x.shape[:dim]), tuple(x.shape[dim + 1 :])
    batch = before + after
    kept = batch if lengths.ndim == len(batch) else (*before, 1, *after)
    if lengths.shape != ((math.prod(batch),) if lengths.ndim == 1 else kept):
        raise RuntimeError(f"lengths needs one entry per row, in shape {batch}, not {tuple(lengths.shape)}")


def as_lengths(lengths: Any, x: torch.Tensor, dim: int) -> torch.Tensor:
    """Dense int32 or int64 lengths, in the shape of x without `dim`."""
    check_lengths(lengths, x, dim)
    dense = (lengths if lengths.dtype in INDEX_DTYPES else lengths.int()).resolve_neg().contiguous()
    return dense if dense.ndim == x.ndim - 1 else dense.view(x.shape[:dim] + x.shape[dim + 1 :])


def check_out(out: Any, x: torch.Tensor, index_dtype: torch.dtype) -> None:
    if not (isinstance(out, tuple | list) and len(out) == 2 and all(isinstance(t, torch.Tensor) for t in out)):
        raise TypeError("out must be a pair of tensors: (values, indices)")
    for name, tensor, dtype in zip(("values", "indices"), out, (x.dtype, index_dtype), strict=True):
        if (tensor.dtype, tensor.device) != (dtype, x.device):
            raise RuntimeError(f"out's {name} must be {dtype} on {x.device}, not {tensor.dtype} on {tensor.device}")
    if torch.is_grad_enabled() and (x.requires_grad or out[0].requires_grad):
        raise RuntimeError("out= does not support automatic differentiation, but an argument requires grad")
