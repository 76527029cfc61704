"""Putting a kernel in front of an aten operator's present one, and taking it away again."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any

import torch

# From an operator's arguments to its result, or None to leave the call to the kernel that was there before.
Attempt = Callable[..., Any]


def intercept(operators: Iterable[str], dispatch_key: str, attempt: Attempt) -> Callable[[], None]:
    """Offer every call of these aten operators to `attempt`. Returns the function that undoes this."""
    library = torch.library.Library("aten", "IMPL")
    listed = set(torch.library._impls)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for name in operators:
            # A build of torch without CUDA has no such kernel, and no tensor that could reach ours.
            if torch._C._dispatch_has_kernel_for_dispatch_key(name, dispatch_key):
                kernel = _chained(attempt, torch.library.get_kernel(name, dispatch_key))
                library.impl(name.removeprefix("aten::"), kernel, dispatch_key, with_keyset=True, allow_override=True)
    # torch lists the kernels that came from Python, and would strike an earlier one's entry along with ours.
    library._op_impls -= listed
    return library._destroy


def _chained(attempt: Attempt, previous: Any) -> Callable[..., Any]:
    @torch.compiler.disable  # an eager call from inside a compiled function would have Dynamo trace the kernel
    def kernel(keyset: torch.DispatchKeySet, *arguments: Any, **outputs: torch.Tensor) -> Any:
        return attempt(*arguments, **outputs) or previous.call_boxed(keyset, *arguments, **outputs)

    return kernel
