"""The short way for a plain eager call that is just like an earlier one.

On a small input the host's work takes longer than the kernel, and most of it is asking the tensors what they are. A
shortcut asks once, through the C++ guard that torch.compile uses for the same purpose. The guard compares each
tensor's type, dtype, device, sizes, strides, dispatch keys and `requires_grad` with those of the earlier call.

A shortcut only ever repeats what `eager.run` did for that earlier call. If anything differs, it declines.
"""

from collections.abc import Callable
from typing import Any

import torch

from topklab.calls.cache import CALLS, remember
from topklab.calls.operator import Inputs, Operator
from topklab.core.errors import LaunchError
from topklab.core.problem import VECTOR_BYTES, address
from topklab.core.torch_private import (
    current_gpu,
    guard_for,
    operators_are_intercepted,
    storage_address,
    wants_deterministic_algorithms,
)
from topklab.runtime.program import Runner

# It takes the inputs, and gives the outputs, or None if it declines.
Shortcut = Callable[[Inputs], tuple[Any, ...] | None]
Allocators = tuple[Callable[[], torch.Tensor] | None, ...]

# Calls under one key may still differ, for example in dtype, so each key keeps this many of its latest shortcuts.
_SHORTCUTS_PER_KEY = 4


def add(operator: Operator[Any], request: Any, inputs: Inputs, allocators: Allocators, runner: Runner) -> None:
    """`paths.call` looks for the shortcut under the operator, the request and the first input's number of elements."""
    key = (operator, request, inputs[0].numel())
    earlier = CALLS.pop(key, ())
    latest = (_shortcut(operator, request, inputs, allocators, runner), *earlier)
    remember(key, latest[:_SHORTCUTS_PER_KEY])


def _shortcut(
    operator: Operator[Any], request: Any, example: Inputs, allocators: Allocators, runner: Runner
) -> Shortcut:
    """The shortcut must hold no reference to the example's tensors, or the cache would keep their memory alive."""
    absent = [place for place, tensor in enumerate(example) if tensor is None]
    present = [
        (place, guard_for(tensor), tensor.itemsize, address(tensor) % VECTOR_BYTES)
        for place, tensor in enumerate(example)
        if tensor is not None
    ]
    to_allocate = [(len(example) + number, allocate) for number, allocate in enumerate(allocators)]
    no_addresses = [0] * (len(example) + len(allocators))
    gpu = example[0].get_device()
    # Each question to torch costs about 1% of the call, so those that cannot matter to this call are left out.
    needs_current_gpu = gpu >= 0 and torch.cuda.device_count() > 1
    needs_no_grad = example[0].requires_grad and operator.is_differentiable(request)
    needs_same_determinism = operator.repeatable(request) != request
    was_deterministic = wants_deterministic_algorithms()

    def shortcut(inputs: Inputs) -> tuple[Any, ...] | None:
        if (
            operators_are_intercepted()
            or (needs_current_gpu and current_gpu() != gpu)
            or (needs_no_grad and torch.is_grad_enabled())
            or (needs_same_determinism and wants_deterministic_algorithms() != was_deterministic)
        ):
            return None
        for place in absent:
            if inputs[place] is not None:
                return None
        addresses = no_addresses.copy()
        for place, is_alike, itemsize, misalignment in present:
            tensor = inputs[place]
            if not is_alike(tensor):
                return None
            storage = storage_address(tensor)
            start = storage + tensor.storage_offset() * itemsize
            if not storage or start % VECTOR_BYTES != misalignment:
                return None
            addresses[place] = start
        outputs: tuple[Any, ...] = ()
        for place, allocate in to_allocate:
            if allocate:
                output = allocate()
                addresses[place] = output.data_ptr()
            else:
                output = None
            outputs += (output,)
        try:
            runner(inputs + outputs, addresses)
        except LaunchError:  # `eager.run` will meet the same error, and knows what to do about it.
            return None
        return outputs

    return shortcut
