"""Which variant runs a problem, and with which plan."""

import itertools
import warnings
from importlib.util import find_spec
from typing import Any, NamedTuple

from topklab.core.device import Device
from topklab.core.errors import UnsupportedError
from topklab.core.keys import dtype_name
from topklab.core.problem import Problem
from topklab.dispatch import tunings
from topklab.dispatch.registry import DEFAULT, lookup, registry
from topklab.kernels.variant import Refusal, Variant


class Choice(NamedTuple):
    variant: Variant
    plan: Any
    reason: str


def plan_or_refusal(variant: Variant, problem: Problem, device: Device) -> Any:
    if problem.dtype not in variant.dtypes:
        return Refusal(f"it takes {', '.join(map(dtype_name, variant.dtypes))}, not {dtype_name(problem.dtype)}")
    if unsupported := [option for option in problem.options if option not in variant.options]:
        return Refusal(f"it does not support {' or '.join(unsupported)}")
    return variant.plan(problem, device)


def candidates_of(variant: Variant, problem: Problem, device: Device) -> list[Any]:
    """Every plan worth timing that can run, the variant's own first; none if it refuses the problem."""
    own = plan_or_refusal(variant, problem, device)
    if isinstance(own, Refusal):
        return []
    more = (plan for plan in variant.candidates(problem, device) if not variant.validate(problem, plan, device))
    return list(dict.fromkeys((own, *more)))


def checked_plan(variant: Variant, problem: Problem, device: Device, plan: Any = None) -> Any:
    """The caller's plan if there is one, and else the variant's own. Raises UnsupportedError if it cannot run."""
    if device.vendor != "cuda" or device.capability < (8, 0):
        raise UnsupportedError(f"topklab needs an NVIDIA GPU of compute capability 8.0 or later, not {device.name}")
    own = plan_or_refusal(variant, problem, device)
    if isinstance(own, Refusal):
        raise UnsupportedError(f"variant {variant.name!r} cannot take this input: {own.reason}")
    if plan is None:
        return own
    if refusal := variant.validate(problem, plan, device):
        raise UnsupportedError(f"variant {variant.name!r} cannot run this plan: {refusal.reason}")
    return plan


def choose(problem: Problem, device: Device, name: str | None = None, plan: Any = None) -> Choice:
    """The caller's variant and plan where given, then the tuned ones, then the defaults.

    What the caller named never falls back: if it cannot run, this raises UnsupportedError.
    """
    variant = DEFAULT if name is None else lookup(name)
    if plan is not None:
        return Choice(variant, checked_plan(variant, problem, device, plan), "planned by the caller")
    own = checked_plan(variant, problem, device)
    reason = "the default engine" if name is None else "named by the caller"
    winner = next((found for found in tunings.winners_for(problem, device) if name in (None, found.variant)), None)
    if winner is None:
        return Choice(variant, own, reason)
    tuned = _tuned_plan(winner, problem, device)
    if isinstance(tuned, Refusal):
        return Choice(variant, own, f"{reason}, as the tuned {winner.variant} plan cannot run: {tuned.reason}")
    measured = f"at {winner.microseconds:.1f} us"
    reason = f"the autotuner's choice, {measured}" if name is None else f"{reason}, with its plan tuned {measured}"
    return Choice(lookup(winner.variant), tuned, reason)


def all_candidates(problem: Problem, device: Device) -> dict[str, list[Any]]:
    """The plans worth timing, for each variant that takes the problem."""
    listed = {name: candidates_of(variant, problem, device) for name, variant in registry().items()}
    return {name: plans for name, plans in listed.items() if plans}


def why_not_others(problem: Problem, device: Device, chosen: str, reason: str) -> dict[str, str]:
    """For each variant but the chosen one, why it does not run."""
    microseconds = {winner.variant: winner.microseconds for winner in tunings.winners_for(problem, device)}

    def why_not(variant: Variant) -> str:
        plan = plan_or_refusal(variant, problem, device)
        if isinstance(plan, Refusal):
            return plan.reason
        if not variant.promises.whole_contract:
            return "it promises less than the contract, so runs only by name"
        timed = f"it took {microseconds[variant.name]:.1f} us, and " if variant.name in microseconds else ""
        return f"{timed}{chosen} is {reason}"

    return {name: why_not(variant) for name, variant in registry().items() if name != chosen}


def _tuned_plan(winner: tunings.Winner, problem: Problem, device: Device) -> Any:
    """A stored plan was timed on another problem of the class, perhaps by another release: trust nothing in it."""
    variant = registry().get(winner.variant)
    if variant is None or not variant.promises.whole_contract:
        return Refusal("there is no such variant that keeps the whole contract")
    own = plan_or_refusal(variant, problem, device)
    if isinstance(own, Refusal):
        return own
    if not any(variant.sources(problem, own, False)) and variant is not DEFAULT and not find_spec("triton"):
        return Refusal("Triton is not installed")
    if winner.plan is None:
        return own
    offered = itertools.chain((own,), variant.candidates(problem, device))
    like = next((plan for plan in offered if type(plan).__name__ == winner.plan["type"]), None)
    if like is None:
        return Refusal(f"it makes no {winner.plan['type']} for this problem")
    try:
        plan = tunings.decode(type(like), winner.plan["fields"])
    except ValueError as error:
        warnings.warn(
            f"a {winner.variant} plan in {tunings.tunings_path(device)} is damaged or out of date ({error}), "
            "so the default plan runs; run topklab.autotune again",
            tunings.TuningsWarning,
            stacklevel=2,
        )
        return Refusal("it is damaged or out of date")
    return variant.validate(problem, plan, device) or plan
