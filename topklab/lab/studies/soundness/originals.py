"""Puts the published kernels through `topklab.check`, as their authors shipped them."""

from typing import Any

import torch

from topklab.kernels.variant import Promises
from topklab.lab.bench.peers.errors import MissingPeerError
from topklab.lab.bench.peers.originals import ORIGINALS
from topklab.lab.bench.workloads import Workload
from topklab.lab.check.function import check
from topklab.lab.check.inputs import Shape
from topklab.lab.check.subject import Subject
from topklab.lab.studies.soundness import aten
from topklab.runtime.devices import device_of

# These kernels compile for one n and k at a time, so each gets a few shapes. PyTorch's radix kernel reads whole tiles
# of 1024 elements or more by vectors and the rest by scalars, so its lengths lie below, at and just past a tile.
_RADIX_SHAPES = ((16, 64, 64), (8, 128, 64), (8, 1028, 64), (16, 2048, 64), (2, 16384, 256), (2, 32768, 1024))
_SHAPES = {
    "torch_register": ((16, 32, 32), (8, 64, 16), (8, 256, 32), (16, 2048, 16), (2051, 128, 16)),
    "torch_radix": _RADIX_SHAPES,
    "torch_radix_deterministic": _RADIX_SHAPES,
    # It pads a row to a multiple of 32 columns, so these have rows with and without padding.
    "triton_kernels": ((1, 2, 2), (16, 33, 32), (16, 270, 8), (8, 1000, 16), (16, 2048, 16), (2051, 128, 4)),
}
SHAPES = {name: tuple(Shape(*shape) for shape in shapes) for name, shapes in _SHAPES.items()}
_SEARCH_TRIALS = 48  # Every shape then meets at least eight random inputs.


def workloads(name: str) -> list[Workload]:
    """Everything that the study runs this original on, and so has to be built for it."""
    shapes = [*SHAPES[name], *((1, n, k) for n, k in aten.SIZES.get(name, ()))]
    return [Workload("own", *shape) for shape in shapes]


def missing(where: torch.device) -> dict[str, str]:
    """The originals that are not built on this machine, each with the reason."""
    device, reasons = device_of(where), {}
    for name in SHAPES:
        try:
            for workload in workloads(name):
                ORIGINALS[name].prepare(workload, ORIGINALS[name].sorts, device)
        except MissingPeerError as error:
            reasons[name] = f"{error}. With `--study soundness` it builds every shape that is needed"
    return reasons


def subject(name: str, where: torch.device) -> Subject:
    """An original, held to topklab's contract. PyTorch's fast radix kernel says that its ties vary, so they may."""
    original = ORIGINALS[name]
    promises = Promises(stable_ties=name != "torch_radix")
    return Subject(original, where, original.accepts, promises, SHAPES[name], sorted=original.sorts)


def checked(name: str, where: torch.device, seed: int) -> dict[str, Any]:
    """What `topklab.check` says of an original, with the smallest input that it found for each kind of fault."""
    held = subject(name, where)
    report = check(
        held.fn,
        device=where,
        accepts=held.accepts,
        promises=held.promises,
        shapes=held.shapes,
        sorted=held.sorted,
        seed=seed,
        trials=_SEARCH_TRIALS,
        isolate=False,  # A worker would have to load and compile the kernels again.
    )
    ran = [trial for trial in report.trials if trial.case]
    return {
        "kernel": name,
        "title": ORIGINALS[name].title,
        "inputs": len(ran),
        "wrong": sum(bool(trial.broken) for trial in ran),
        "kinds": list(report.kinds),
        "unpromised": list(report.unpromised),
        "failures": [repr(failure) for failure in report.failures],
    }
