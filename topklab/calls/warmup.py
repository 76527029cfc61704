"""Compiling what a call needs ahead of time, at every batch size up to its own."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from topklab.calls import eager
from topklab.calls.explain import plannable
from topklab.calls.operator import Inputs, Operator
from topklab.core.errors import UnsupportedError
from topklab.runtime.cache import compiled
from topklab.runtime.cubin import Source
from topklab.runtime.devices import as_device, device_of
from topklab.runtime.nvrtc import CudaSource

# Planning a size takes about 0.3 ms. Past this many rows a GPU is full and plans hardly change, so above it each size
# that is tried is 1/64 smaller than the next.
_EVERY_SIZE_UP_TO = 4096


def warmup(operator: Operator[Any], request: Any, inputs: Inputs, device: Any) -> list[str]:
    """Returns the names of the kernels. CUDA tensors also get each kernel loaded and run."""
    if torch.is_grad_enabled() and getattr(inputs[0], "requires_grad", False):
        request = operator.repeatable(request)
    request, inputs = plannable(operator, request, inputs)
    x = inputs[0]
    if device is None:
        gpu = device_of(x.device if x.is_cuda or not torch.cuda.is_available() else torch.device("cuda"))
    else:
        gpu = as_device(device)
    if x.is_cuda and gpu != device_of(x.device):
        raise ValueError("device= is for a meta or CPU tensor; a CUDA tensor is warmed up for its own GPU")
    if eager.is_empty(operator.outputs(request, inputs)):
        return []

    sources: dict[Source, None] = {}
    examples: dict[Any, Inputs] = {}  # One batch for each set of kernels.
    for batch in _batches(operator, request, inputs):
        planned = operator.plan(request, batch, gpu)
        needed = tuple(planned.program.sources if planned.program else ())
        if not (needed or x.is_cuda):
            raise UnsupportedError(f"{planned.variant!r} compiles as it runs, so the input must be a CUDA tensor")
        sources |= dict.fromkeys(needed)
        examples.setdefault(needed or planned.plan, batch)

    # NVRTC releases the GIL, so its kernels compile in parallel. The CuTe DSL is kept to one thread.
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda s: compiled(s, gpu.arch), (s for s in sources if isinstance(s, CudaSource))))
    for source in sources:
        compiled(source, gpu.arch)
    if x.is_cuda:
        for batch in examples.values():
            eager.run(operator, request, batch)
    return [source.label for source in sources]


def _batches(operator: Operator[Any], request: Any, inputs: Inputs) -> Iterator[Inputs]:
    """Leading parts of the inputs along their first batch dimension, the smallest first."""
    batch_dims = operator.batch_dims(request, inputs)
    if not batch_dims:
        yield inputs
        return
    dims = batch_dims[0].inputs
    sizes = [inputs[0].shape[dims[0]]]
    while sizes[-1] > 1:
        sizes.append(sizes[-1] - 1 if sizes[-1] <= _EVERY_SIZE_UP_TO else max(sizes[-1] * 63 // 64, _EVERY_SIZE_UP_TO))
    for size in reversed(sizes):
        yield tuple(
            t if t is None or dim is None else t.narrow(dim, 0, size) for t, dim in zip(inputs, dims, strict=True)
        )
