"""Which variant runs a problem, and with which plan."""

from typing import Any, NamedTuple

from topklab.core.device import Device
from topklab.core.errors import UnsupportedError
from topklab.core.keys import dtype_name
from topklab.core.problem import Problem
from topklab.dispatch.registry import DEFAULT, lookup
from topklab.kernels.variant import Refusal, Variant


class Choice(NamedTuple):
    variant: Variant
    plan: Any
    reason: str


def plan_or_refusal(variant: Variant, problem: Problem, device: Device) -> Any:
    if problem.dtype not in variant.dtypes:
        return Refusal(f"it takes {', '.join(map(dtype_name, variant.dtypes))}, not {dtype_name(problem.dtype)}")
    return variant.plan(problem, device)


def choose(problem: Problem, device: Device, name: str | None = None, plan: Any = None) -> Choice:
    """The caller's variant and plan where given. Never falls back: what cannot run raises UnsupportedError."""
    if device.vendor != "cuda" or device.capability < (8, 0):
        raise UnsupportedError(f"topklab needs an NVIDIA GPU of compute capability 8.0 or later, not {device.name}")
    variant = DEFAULT if name is None else lookup(name)
    own = plan_or_refusal(variant, problem, device)
    if isinstance(own, Refusal):
        raise UnsupportedError(f"variant {variant.name!r} cannot take this input: {own.reason}")
    if plan is None:
        return Choice(variant, own, "the default engine" if name is None else "named by the caller")
    if refusal := variant.objection(problem, plan, device):
        raise UnsupportedError(f"variant {variant.name!r} cannot run this plan: {refusal.reason}")
    return Choice(variant, plan, "planned by the caller")
