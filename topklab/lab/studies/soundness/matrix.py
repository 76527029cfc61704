"""Runs every variant, and the published kernels, on every hard input."""

import functools
from collections.abc import Iterator
from typing import Any

import torch

import topklab
from topklab.core.device import Device
from topklab.dispatch.choice import plan_or_refusal
from topklab.kernels.variant import Refusal, Variant
from topklab.lab.bench.distributions import real_logits
from topklab.lab.check.inputs import HARD_INPUTS, Case
from topklab.lab.check.subject import Subject
from topklab.lab.studies.soundness.cases import CORRECTED, KERNELS, PUBLISHED, STREAMING
from topklab.ops.topk.inspection import checked_call
from topklab.runtime.devices import device_of

LOGITS = "real logits"
# A kernel gets the first of these (n, k) that it takes: whole rows, rows that fit a warp, or a k for PyTorch's radix.
_LOGITS_SIZES = ((None, 16), (2048, 16), (2048, 64))
TORCH = "torch.topk"


def subjects(where: torch.device) -> dict[str, Subject]:
    """Our variants, our copies of published kernels with their faults, and torch.topk.

    The copies and torch.topk are held to topklab's whole contract, to show where they part from it.
    """
    found = {
        name: Subject(
            functools.partial(topklab.topk, variant=name),
            where,
            functools.partial(_plans, variant, device_of(where)),
            variant.promises,
        )
        for name, variant in topklab.variants().items()
    }
    for name in (PUBLISHED, CORRECTED):
        found[name] = Subject(KERNELS[name], where, lambda x, k: k <= 1024 and len(x) <= 64)
    found[STREAMING] = Subject(KERNELS[STREAMING], where, lambda x, k: k in (1, 16) and x.shape[1] <= 2**16)
    found[TORCH] = Subject(torch.topk, where, lambda x, k: True)
    return found


def cells(name: str, subject: Subject, seed: int) -> Iterator[dict[str, Any]]:
    """One kernel's result on each input. The inputs are float32, the one dtype that all the kernels take."""
    cases = {hard.name: subject.fit(hard, torch.float32, seed) for hard in HARD_INPUTS}
    logits = (Case(real_logits()[:, :n].contiguous(), k) for n, k in _LOGITS_SIZES)
    cases[LOGITS] = next(filter(subject.takes, logits), None)
    for input, case in cases.items():
        trial, _ = subject.trial(input, torch.float32, case)
        yield {
            "kernel": name,
            "variant": name in topklab.variants(),
            "input": input,
            "case": trial.case,
            "status": trial.status,
            "kinds": list(trial.broken or trial.unpromised),
        }


def _plans(variant: Variant, device: Device, x: torch.Tensor, k: int) -> bool:
    _, _, problem = checked_call(x, k)
    return not isinstance(plan_or_refusal(variant, problem, device), Refusal)
