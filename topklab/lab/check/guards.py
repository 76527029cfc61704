"""Guard bands around a call's tensors. A write just past a tensor seldom crashes: it silently damages another one."""

from typing import Any, NamedTuple

import torch
from torch.compiler import is_compiling
from torch.overrides import TorchFunctionMode

from topklab.core.keys import dtype_name
from topklab.core.torch_private import has_storage

_BAND_BYTES = 16384  # A multiple of 512, so that a tensor keeps the alignment that torch's allocators give.
_PATTERN = 0xA5
# A kernel's wrapper allocates a few tensors. A function in plain torch may allocate thousands, which would all be kept.
_MAX_GUARDED = 32

_UNINITIALISED = {torch.empty, torch.empty_like, torch.Tensor.new_empty}
_FACTORIES = _UNINITIALISED | {
    *(torch.zeros, torch.zeros_like, torch.Tensor.new_zeros),
    *(torch.ones, torch.ones_like, torch.Tensor.new_ones),
    *(torch.full, torch.full_like, torch.Tensor.new_full),
}


class _Guarded(NamedTuple):
    description: str
    memory: torch.Tensor  # The bytes of a band, the tensor and another band.
    tensor: torch.Tensor


class GuardBands(TorchFunctionMode):
    """Inside, `torch.empty` and its like allocate between two bands of a known pattern.

    An uninitialised tensor holds the pattern too. Otherwise it may hold the right answer from the call before, and a
    slot that the kernel never writes would pass.
    """

    def __init__(self) -> None:
        super().__init__()
        self._guarded: list[_Guarded] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        made = func(*args, **kwargs)
        if is_compiling() or func not in _FACTORIES or len(self._guarded) >= _MAX_GUARDED:
            return made
        if kwargs.get("out") is not None or kwargs.get("pin_memory") or not _is_plain(made):
            return made
        shape = "x".join(map(str, made.shape)) or "0-dim"
        guarded = self.around(made, f"a {shape} {dtype_name(made.dtype)} tensor")
        return guarded if func in _UNINITIALISED else guarded.copy_(made)

    def around(self, like: torch.Tensor, description: str) -> torch.Tensor:
        """A new tensor in the form of a contiguous one, between bands."""
        memory = torch.full((like.nbytes + 2 * _BAND_BYTES,), _PATTERN, dtype=torch.uint8, device=like.device)
        offset = _BAND_BYTES // like.itemsize
        # Without strides the tensor is contiguous. torch's annotations leave this form out.
        tensor = like.new_empty(0).set_(memory.untyped_storage(), offset, like.shape)  # type: ignore[call-overload]
        self._guarded.append(_Guarded(description, memory, tensor))
        return tensor

    def first_overrun(self) -> str | None:
        """Where a band has been written, in words, or None if all are whole."""
        for description, memory, tensor in self._guarded:
            if tensor.nbytes + 2 * _BAND_BYTES > len(memory):  # `resize_` has rightly grown it into its band.
                continue
            before, after = (torch.stack((memory[:_BAND_BYTES], memory[-_BAND_BYTES:])) != _PATTERN).cpu()
            if after.any():
                count = int(after.nonzero().max()) // tensor.itemsize + 1
                return f"it wrote up to {_elements(count)} past the end of {description}"
            if before.any():
                count = (_BAND_BYTES - 1 - int(before.nonzero().min())) // tensor.itemsize + 1
                return f"it wrote up to {_elements(count)} before the start of {description}"
        return None


def _is_plain(tensor: torch.Tensor) -> bool:
    if type(tensor) is not torch.Tensor or tensor.layout != torch.strided or not has_storage(tensor):
        return False
    if tensor.is_meta or (tensor.is_cuda and torch.cuda.is_current_stream_capturing()):
        return False
    return tensor.numel() > 0 and tensor.is_contiguous() and not tensor.requires_grad


def _elements(count: int) -> str:
    return "1 element" if count == 1 else f"{count} elements"
