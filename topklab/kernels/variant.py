"""What an algorithm hands to the registry: its promises, plan, launch, CPU model and tracer."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from topklab.core.device import Device
from topklab.core.keys import DTYPES
from topklab.core.problem import Problem
from topklab.core.trace import Step
from topklab.runtime.cubin import Source


@dataclass(frozen=True)
class Promises:
    """The parts of the contract that a variant may give up. Own bits at distinct, valid indices are not among them."""

    stable_ties: bool = True  # ties go to the lower index
    nan_highest: bool = True  # NaN of either sign ranks above +inf
    zeros_tie: bool = True  # -0.0 and +0.0 tie

    @property
    def whole_contract(self) -> bool:
        return self.stable_ties and self.nan_highest and self.zeros_tie


@dataclass(frozen=True)
class Refusal:
    """Why a variant cannot take a problem."""

    reason: str


class Tensors(NamedTuple):
    """A call's memory. Only addresses matter: the Problem gives the shapes and strides."""

    x: torch.Tensor
    values: torch.Tensor
    indices: torch.Tensor
    lengths: torch.Tensor | None  # dense, one entry per row, not yet clamped


Runner = Callable[[Tensors], None]


@dataclass(frozen=True)
class Variant:
    name: str
    summary: str
    limits: str  # what `plan` refuses beyond `dtypes`, in a few words

    # Pure: a frozen dataclass, or why there is none. Dispatch has already checked `dtypes`.
    plan: Callable[[Problem, Device], Any]
    # Pure: why a plan that the caller edited cannot run this problem; None if it can.
    objection: Callable[[Problem, Any, Device], Refusal | None]
    # Pure: the kernels that a plan launches, with or without trace code. Triton kernels are not listed.
    sources: Callable[[Problem, Any, bool], Iterable[Source]]
    # Compile and load, with the input's GPU current. The runner fills the outputs and never waits for the device.
    prepare: Callable[[Problem, Any], Runner]
    # Run the kernels with trace code compiled in, fill the outputs and return the steps.
    trace: Callable[[Problem, Any, Tensors], list[Step]]
    # The same algorithm on the CPU: ([rows, n] input, clamped lengths or None, a list for steps or None)
    # to [rows, k] indices, -1 where a row runs out.
    model: Callable[[Problem, Any, torch.Tensor, torch.Tensor | None, list[Step] | None], torch.Tensor]

    promises: Promises = Promises()
    dtypes: tuple[torch.dtype, ...] = DTYPES
    # Pure: more plans for `topklab.autotune` to time beside the variant's own. Those that `objection` refuses are
    # dropped. To be stored, a plan's fields must be ints, bools, strings, None, or dataclasses of those.
    candidates: Callable[[Problem, Device], Iterable[Any]] = lambda problem, device: ()
