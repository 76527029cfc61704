"""The `topklab` namespace of torch.ops, and when a call has to go through it.

The operators are registered piece by piece, since torch.library.custom_op has no forward mode.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch._C import _are_functorch_transforms_active, _is_tracing, _len_torch_dispatch_stack  # type: ignore[attr-defined]
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

LIBRARY = torch.library.Library("topklab", "DEF")
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)

# torch.compiler.disable, but Dynamo is imported at the first call and not with topklab.
untraced: Callable[[Callable[..., Any]], Callable[..., Any]] = torch._disable_dynamo


def is_plain(x: Any) -> bool:
    """Whether x is a dense tensor whose memory holds its values, and nothing traces or transforms operators."""
    return (
        not is_dynamo_compiling()
        and type(x) in _PLAIN_TYPES
        and (x.is_cuda or x.is_cpu)
        and x.layout is torch.strided
        and not (x.is_nested or x.is_neg())
        and not (_len_torch_dispatch_stack() or _is_tracing() or is_transformed())
    )


def is_transformed() -> bool:
    """Whether torch.func or forward-mode differentiation is at work."""
    return _are_functorch_transforms_active() or forward_ad._current_level >= 0


def define(name: str, schema: str, kernel: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """A functional operator on CPU and CUDA tensors of any strides. `fake` also serves meta tensors."""
    LIBRARY.define(name + schema, tags=(torch.Tag.pt2_compliant_tag, torch.Tag.flexible_layout))
    for key in ("CPU", "CUDA"):
        LIBRARY.impl(name, untraced(kernel), key)
    torch.library.register_fake(f"topklab::{name}", fake, lib=LIBRARY)
    return getattr(torch.ops.topklab, name).default
