"""topklab.warmup."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from topklab.calls import arguments, gradient
from topklab.core.device import Device
from topklab.core.errors import UnsupportedError
from topklab.dispatch.choice import choose
from topklab.ops.topk.function import topk
from topklab.ops.topk.inspection import checked_problem
from topklab.runtime.cache import compiled
from topklab.runtime.cubin import Source
from topklab.runtime.devices import device_of
from topklab.runtime.nvrtc import CudaSource

# Planning a size takes about 0.3 ms, and past this many rows a GPU is full, so that plans hardly change.
_EVERY_SIZE_UP_TO = 4096


def warmup(
    x: torch.Tensor,
    k: int,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
    *,
    variant: str | None = None,
    lengths: torch.Tensor | None = None,
    index_dtype: torch.dtype = torch.int64,
    device: Device | None = None,
) -> list[str]:
    """Compile what `topk` needs for these arguments, at every batch size up to x's. Returns the kernels' names.

    The batch is x's first dimension other than `dim`; its values do not matter. A CUDA tensor also gets each kernel
    loaded and run. A meta or CPU tensor only fills the kernel cache, for `device`: by default the current GPU, or else
    an H100.
    """
    k, dim = arguments.check_call(x, k, dim, largest, sorted, index_dtype)
    if x.is_cuda and device is not None:
        raise ValueError("device= is for a meta or CPU tensor; a CUDA tensor is warmed up for its own GPU")
    if k == 0 or x.numel() == 0:
        return []
    device = device or device_of(x.device if x.is_cuda or not torch.cuda.is_available() else torch.device("cuda"))
    lengths = None if lengths is None else arguments.as_lengths(lengths, x, dim)
    x, sorted = x.detach(), sorted or gradient.is_recorded(x)

    sources: dict[Source, None] = {}
    examples: dict[Any, tuple[torch.Tensor, torch.Tensor | None]] = {}  # one batch for each set of kernels
    for batch, its_lengths in _batches(x, dim, lengths):
        problem, _ = checked_problem(batch, k, dim, largest, sorted, its_lengths, index_dtype)
        choice = choose(problem, device, variant)
        needed = tuple(choice.variant.sources(problem, choice.plan, False))
        if not (needed or x.is_cuda):
            raise UnsupportedError(f"Triton compiles {choice.variant.name!r} as it runs, so x must be a CUDA tensor")
        sources |= dict.fromkeys(needed)
        examples.setdefault(needed or choice.plan, (batch, its_lengths))

    with ThreadPoolExecutor() as pool:  # NVRTC releases the GIL; the CuTe DSL is kept to one thread
        list(pool.map(lambda s: compiled(s, device.arch), (s for s in sources if isinstance(s, CudaSource))))
    for source in sources:
        compiled(source, device.arch)
    if x.is_cuda:
        for batch, its_lengths in examples.values():
            topk(batch, k, dim, largest, sorted, variant=variant, lengths=its_lengths, index_dtype=index_dtype)
    return [source.label for source in sources]


def _batches(x: torch.Tensor, dim: int, lengths: torch.Tensor | None) -> list[tuple[torch.Tensor, torch.Tensor | None]]:
    """Leading parts of x: of every size at first, then in steps of 1/64."""
    if x.ndim < 2:
        return [(x, lengths)]
    along = int(dim == 0)
    sizes = [x.shape[along]]
    while sizes[-1] > 1:
        sizes.append(sizes[-1] - 1 if sizes[-1] <= _EVERY_SIZE_UP_TO else max(sizes[-1] * 63 // 64, _EVERY_SIZE_UP_TO))
    return [(x.narrow(along, 0, size), None if lengths is None else lengths[:size]) for size in reversed(sizes)]
