"""topklab.override: torch.topk runs on topklab, in every thread of the process."""

import functools
import threading
from collections import Counter
from collections.abc import Callable
from typing import Self

import torch

from topklab.calls import out_tensors
from topklab.core.errors import UnsupportedError
from topklab.core.torch_private import is_copy_on_write
from topklab.dispatch.registry import DEFAULT
from topklab.integrations.aten_order import in_atens_order
from topklab.integrations.policies import POLICIES, Call, Operand
from topklab.integrations.registration import intercept
from topklab.kernels.variant import Refusal
from topklab.ops.topk.function import topk
from topklab.runtime.devices import device_of

_Pair = tuple[torch.Tensor, torch.Tensor]
_Options = tuple[int, int, bool, bool]  # k, dim, largest, sorted

_OPERATORS = ("aten::topk", "aten::topk.values")
_DISPATCH_KEYS = {"cuda": "CUDA", "cpu": "CPU"}

# Per device type there is one registration however many overrides are enabled, and the latest of them decides.
_enabled: dict[str, list["Override"]] = {device: [] for device in _DISPATCH_KEYS}
_restore: dict[str, Callable[[], None]] = {}
_lock = threading.RLock()
_device_of = functools.cache(device_of)  # A policy reads only what no context changes.


class _ThreadState(threading.local):
    in_topklab = False  # whose CPU path calls torch.topk itself


_thread = _ThreadState()


class Override:
    """What `topklab.override` returns: a switch with counters, which add up over all the times that it is enabled.

    Attributes:
        taken_by: A `Counter` of the calls that topklab ran, by variant.
        passed_for: A `Counter` of the calls that were passed on, by reason.
    """

    def __init__(self, policy: str = "default", *, device: str = "cuda") -> None:
        if policy not in tuple(POLICIES):
            raise ValueError(f"unknown policy {policy!r}; the policies are {', '.join(POLICIES)}")
        if device not in tuple(_DISPATCH_KEYS):
            raise ValueError(f"device must be 'cuda' or 'cpu', not {device!r}")
        self.policy, self.device = policy, device
        self.taken_by: Counter[str] = Counter()  # calls per variant
        self.passed_for: Counter[str] = Counter()  # calls per reason
        self._ever_enabled = False

    @property
    def taken(self) -> int:
        """Calls that topklab ran."""
        return self.taken_by.total()

    @property
    def passed(self) -> int:
        """Calls left to the kernel that was there before."""
        return self.passed_for.total()

    @property
    def enabled(self) -> bool:
        """Whether it is on."""
        return self in _enabled[self.device]

    def enable(self) -> Self:
        """Switch it on, and return it."""
        with _lock:
            return self if self.enabled else self.__enter__()

    def disable(self) -> None:
        """Switch it off. Other overrides stay on."""
        with _lock:
            if _enabled[self.device] and not self._ever_enabled:
                raise RuntimeError("this override was never enabled; topklab.override.disable() ends those that are")
            while self.enabled:
                self.__exit__()

    def __enter__(self) -> Self:
        with _lock:
            if not _enabled[self.device]:
                attempt = functools.partial(_attempt, _enabled[self.device])
                _restore[self.device] = intercept(_OPERATORS, _DISPATCH_KEYS[self.device], attempt)
            _enabled[self.device].insert(0, self)
            self._ever_enabled = True
        return self

    def __exit__(self, *error: object) -> None:
        with _lock:
            if self.enabled:
                _enabled[self.device].remove(self)
                if not _enabled[self.device]:
                    _restore.pop(self.device)()

    def __repr__(self) -> str:
        return (
            f"<topklab.override({self.policy!r}) on {self.device}, {'enabled' if self.enabled else 'disabled'}: "
            f"took {dict(self.taken_by)}, passed on {dict(self.passed_for)}>"
        )


def enabled_overrides() -> list[Override]:
    """For each device type, the one that decides its calls now."""
    with _lock:
        return [enabled[0] for enabled in _enabled.values() if enabled]


class _Switch:
    """Run torch.topk on topklab: `with topklab.override() as counts: ...`, or `.enable()` and `.disable()`.

    Args:
        policy: "default" sends every valid call to `topklab.topk`. "published" applies the gate of PyTorch's own
            CuTe DSL override to the `register` and `radix` variants, and passes the rest on.
        device: "cuda"; or "cpu", which gives the same results as on a GPU.
    """

    def __call__(self, policy: str = "default", *, device: str = "cuda") -> Override:
        return Override(policy, device=device)

    def enable(self, policy: str = "default", *, device: str = "cuda") -> Override:
        """Start an override, and return it for its counters."""
        return self(policy, device=device).enable()

    def disable(self) -> None:
        """End every override."""
        with _lock:
            for enabled in _enabled.values():
                while enabled:
                    enabled[0].disable()


override = _Switch()


def _attempt(
    enabled: list[Override],
    x: torch.Tensor,
    k: int,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
    *,
    values: torch.Tensor | None = None,
    indices: torch.Tensor | None = None,
) -> _Pair | None:
    active = next(iter(enabled), None)  # another thread may have just disabled the last one
    if active is None or _thread.in_topklab:
        return None
    out = None if values is None or indices is None else (values, indices)
    verdict = _verdict(active.policy, x, (k, dim, largest, sorted), out)
    if isinstance(verdict, str):
        try:
            result = _run(x, (k, dim, largest, sorted), out, verdict)
        except UnsupportedError:
            verdict = Refusal(f"{verdict} cannot take the input, or the GPU")
        else:
            with _lock:
                active.taken_by[verdict] += 1
            return result
    with _lock:
        active.passed_for[verdict.reason] += 1
    return None


def _verdict(policy: str, x: torch.Tensor, options: _Options, out: _Pair | None) -> str | Refusal:
    for tensor in (x, *(out or ())):
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
            return Refusal("an argument is a tensor subclass")
        if tensor.device != x.device:
            return Refusal("the tensors are on different devices")
    outputs = (_operand(out[0]), _operand(out[1])) if out else None
    call = Call(_operand(x), *options, torch.are_deterministic_algorithms_enabled(), outputs)
    return POLICIES[policy](call, _device_of(x.device))


def _operand(x: torch.Tensor) -> Operand:
    return Operand(x.shape, x.dtype, x.is_contiguous(), is_copy_on_write(x))


def _run(x: torch.Tensor, options: _Options, out: _Pair | None, variant: str) -> _Pair:
    """Kernels run below autograd, which records aten's own backward around them."""
    x = x.detach() if x.requires_grad else x
    named = None if variant == DEFAULT.name else variant  # by name, a CPU tensor would get the engine's model
    _thread.in_topklab = True
    try:
        k, dim, largest, sorted = options
        if sorted or x.ndim == 0 or k <= 1:
            return topk(x, k, dim, largest, out=out, variant=named)
        result = in_atens_order(*topk(x, k, dim, largest, variant=named), dim, x.shape[dim])
        return result if out is None else out_tensors.store(out, result)  # type: ignore[return-value]
    finally:
        _thread.in_topklab = False
