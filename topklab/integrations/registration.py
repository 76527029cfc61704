"""Putting a kernel in front of an aten operator's present one, and taking it away again."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any

import torch

from topklab.core import torch_private

# From an operator's arguments to its result, or None to leave the call to the kernel that was there before.
Attempt = Callable[..., Any]


def intercept(operators: Iterable[str], dispatch_key: str, attempt: Attempt) -> Callable[[], None]:
    """Offer every call of these aten operators to `attempt`. Returns the function that undoes this."""
    library = torch.library.Library("aten", "IMPL")
    listed = torch_private.python_kernels()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for name in operators:
            # A build of torch without CUDA has no such kernel, and no tensor that could reach ours.
            if torch_private.has_kernel(name, dispatch_key):
                kernel = _chained(attempt, torch.library.get_kernel(name, dispatch_key))
                library.impl(name.removeprefix("aten::"), kernel, dispatch_key, with_keyset=True, allow_override=True)
    return torch_private.remover_of(library, listed)


def _chained(attempt: Attempt, previous: Any) -> Callable[..., Any]:
    @torch.compiler.disable  # an eager call from inside a compiled function would have Dynamo trace the kernel
    def kernel(keyset: torch.DispatchKeySet, *arguments: Any, **outputs: torch.Tensor) -> Any:
        return attempt(*arguments, **outputs) or previous.call_boxed(keyset, *arguments, **outputs)

    return kernel
