"""topklab.topk_chunks."""

from collections.abc import Iterable
from typing import Any

import torch

from topklab.calls import arguments, arrays
from topklab.ops.topk.function import topk


def topk_chunks(
    chunks: Iterable[Any], k: int, dim: int = -1, largest: bool = True, *, device: torch.device | str | None = None
) -> torch.return_types.topk:
    """`topk` of the chunks joined along `dim`, holding one chunk at a time. Indices count through all the chunks.

    Args:
        chunks: tensors, NumPy arrays or CuPy arrays, alike in all but their size along `dim`, which may be 0. A chunk
            is done with before the next is asked for, so an iterator may refill one buffer.
        device: where to move each chunk of a tensor or NumPy array; the results are then tensors there. Without it
            a chunk is ranked where it lies, and the results are of the chunks' kind.
    """
    if isinstance(chunks, torch.Tensor) or arrays.library_of(chunks):
        raise TypeError("chunks must be an iterable of tensors or arrays, such as x.split(size, dim), not a single one")
    k, dim = arguments.as_int("k", k), arguments.as_int("dim", dim)
    if k < 0:
        raise RuntimeError(f"selected index k out of range: k is {k}")
    best, first, n = None, None, 0
    for chunk in chunks:
        chunk = chunk if device is None else _moved(chunk, device)
        kind = _describe(chunk, dim)
        first = first or kind
        if kind != first:
            raise ValueError(f"the chunk that starts at index {n} is {kind}, but the first was {first}")
        size = chunk.shape[dim]
        values, indices = topk(chunk, min(k, size), dim, largest)
        del chunk  # before the iterator makes the next
        best = (values, indices) if best is None else _merged(best, (values, indices + n), k, dim, largest)
        n += size
    if best is None:
        raise ValueError("there are no chunks; an iterator that was read before stays empty")
    if k > n:
        raise RuntimeError(arguments.k_out_of_range(k, dim % best[0].ndim, n))
    return torch.return_types.topk(best)


def _moved(chunk: Any, device: torch.device | str) -> torch.Tensor:
    library = arrays.library_of(chunk)
    if library and library.__name__ == "cupy":
        raise TypeError("device= is for tensors and NumPy arrays; a CuPy array is ranked on its own GPU")
    tensor = arrays.as_tensor(chunk) if library else chunk
    arguments.check_input(tensor)
    return tensor.to(device)


def _describe(chunk: Any, dim: int) -> str:
    """All that chunks must share."""
    library = arrays.library_of(chunk)
    if library is None:
        arguments.check_input(chunk)
    if chunk.ndim == 0:
        raise ValueError("a chunk needs at least one dimension")
    sizes = [str(size) for size in chunk.shape]
    sizes[arguments.dim_among(chunk.ndim, dim)] = "*"
    dtype = f"{library.__name__}.{chunk.dtype.name}" if library else chunk.dtype
    return f"{dtype} of shape ({', '.join(sizes)}) on {getattr(chunk, 'device', 'cpu')}"


def _merged(earlier: tuple[Any, Any], later: tuple[Any, Any], k: int, dim: int, largest: bool) -> tuple[Any, Any]:
    """Tied candidates stand in the order of their indices, so a stable top-k of the candidates is the row's."""
    library = arrays.library_of(later[0])
    values, indices = ((library or torch).concatenate(pair, axis=dim) for pair in zip(earlier, later, strict=True))
    values, places = topk(values, min(k, values.shape[dim]), dim, largest)
    return values, library.take_along_axis(indices, places, dim) if library else indices.gather(dim, places)
