"""What a call would run on a GPU, and why."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.compiler import is_dynamo_compiling

from topklab.calls import arrays, eager, explanation_table
from topklab.calls.operator import Inputs, Operator
from topklab.core.device import Device
from topklab.core.torch_private import untraced, wants_deterministic_algorithms
from topklab.dispatch.registry import pinned, registry
from topklab.runtime.cache import compiled
from topklab.runtime.devices import as_device, device_of


class KernelReport(NamedTuple):
    name: str
    registers: int | None
    spill_bytes: int | None


@dataclass(frozen=True, repr=False)
class Explanation:
    """What `explain` found. Pass it to the function as `plan=` to run exactly that.

    Attributes:
        problem: What the call asks for, without its data.
        device: The GPU that it was planned for.
        variant: The name of what would run.
        plan: A frozen dataclass. You can edit it with `dataclasses.replace` and pass that as `plan=`.
        reason: Why this variant was chosen.
        others: For each other variant, why it does not run.
        kernels: The `name`, `registers` and `spill_bytes` of each kernel.
        candidates: For each variant that takes the problem, its own plan and then the others that are worth timing.
        pinned: For a fork, the name of the version that was explained.
        device_is_assumed: Whether `device` is only the default, because x is on no GPU and none was named.
    """

    problem: Any
    device: Device
    variant: str
    plan: Any
    reason: str
    others: dict[str, str]
    kernels: tuple[KernelReport, ...]
    candidates: dict[str, list[Any]]
    pinned: str | None = None
    device_is_assumed: bool = False

    def describe_gpu(self) -> str:
        """The name of `device`, with a remark if it is only assumed."""
        remark = " (assumed, since x is on no GPU; device= names another)" if self.device_is_assumed else ""
        return self.device.name + remark

    def _repr_html_(self) -> str:
        return explanation_table.as_html(self)

    def __repr__(self) -> str:
        return "\n".join(
            (
                f"{self.problem.summary} on {self.describe_gpu()}",
                f"{self.variant} ({self.reason}): {self.plan}",
                *(f"  {k.name}: {k.registers} registers, {k.spill_bytes} bytes spilled" for k in self.kernels),
                *(f"  also possible: {plan}" for plan in self.candidates.get(self.variant, ()) if plan != self.plan),
                *(f"not {name}: {why}" for name, why in self.others.items()),
            )
        )


def as_variant_and_plan(variant: Any, plan: Any) -> tuple[str | None, Any]:
    """Check the `variant=` and `plan=` of a call. A whole Explanation may stand for its variant and its plan."""
    if not (variant is None or isinstance(variant, str)):
        variant = _pin_outside_the_graph(variant) if is_dynamo_compiling() else _pin(variant)
    if isinstance(plan, Explanation):
        # The default variant of max and min is not in the registry, so its name would be refused. Its plan alone says
        # which kernel runs.
        return variant or plan.pinned or (plan.variant if plan.variant in registry() else None), plan.plan
    if is_dynamo_compiling():  # Dynamo cannot trace `hash` in torch 2.11.
        return variant, plan
    try:
        hash(plan)
    except TypeError as error:
        raise TypeError(f"plan must be one from explain(...), whose fields are numbers and names: {error}") from None
    return variant, plan


def _pin(variant: Any) -> str:
    if not hasattr(variant, "pin"):
        raise TypeError(
            f"variant must be a name, such as those of topklab.variants(), or a fork, not {type(variant).__name__}"
        )
    return variant.pin()


# A compiled function must read a fork's files at every call too, or it would go on running the first version.
_pin_outside_the_graph = untraced(_pin)


def explain(operator: Operator[Any], request: Any, inputs: Inputs, device: Any) -> Explanation:
    request, inputs = plannable(operator, request, inputs)
    if eager.is_empty(operator.outputs(request, inputs)):
        raise ValueError("no kernel runs for an empty result, so there is no plan")
    gpu = device_of(inputs[0].device) if device is None else as_device(device)
    planned = operator.plan(request, inputs, gpu)
    cubins = {source: compiled(source, gpu.arch) for source in (planned.program.sources if planned.program else ())}
    kernels = tuple(KernelReport(source.label, cubin.registers, cubin.spill_bytes) for source, cubin in cubins.items())
    others, candidates = operator.alternatives(planned, gpu)
    named = getattr(request, "variant", None)
    found = (planned.problem, gpu, planned.variant, planned.plan, planned.reason, others, kernels, candidates)
    is_assumed = device is None and not inputs[0].is_cuda
    return Explanation(*found, pinned=named if named in pinned() else None, device_is_assumed=is_assumed)


def plannable(operator: Operator[Any], request: Any, inputs: Inputs) -> tuple[Any, Inputs]:
    """Check a call, and bring it to the form in which a real one reaches the operator's `plan`."""
    inputs = arrays.as_tensors(inputs)
    operator.outputs(request, inputs)
    if wants_deterministic_algorithms():
        request = operator.repeatable(request)
    detached = tuple(each.detach().resolve_neg() if isinstance(each, torch.Tensor) else each for each in inputs)
    return request, operator.readable(request, detached)
