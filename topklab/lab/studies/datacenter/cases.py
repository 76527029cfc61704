"""What the datacenter study measures: each form of the cascade beside CUB, on one long array."""

import functools

import torch

from topklab.core.device import Device
from topklab.lab.bench import contestants
from topklab.lab.bench.contestants import Contestant
from topklab.lab.bench.settings import Names, Settings, sizes
from topklab.lab.bench.sweep import Case
from topklab.lab.bench.workloads import Call, Result, Workload
from topklab.lab.published import cascade
from topklab.lab.studies.datacenter.counting import count_atomics
from topklab.lab.studies.datacenter.kernels import CUB, STEPS, Step


def list_cases(
    n: int = 1 << 28,
    ks: Names = "2 4 8 12 16 20 24 32 48 64 96 128 192 256",
    lengths: Names = "65536 524288 4194304 33554432",
    distributions: Names = "clustered ascending equal few_values narrow masked",
    distribution_ks: Names = "4 16",
) -> list[Case]:
    """The cases of the published table, then the same on other values, then on arrays of other lengths.

    Args:
        n, ks: the array's length, and each k of the table.
        lengths: the other lengths. They are run with those of `ks` that are powers of two.
        distributions, distribution_ks: the other values, and each k that they are run with.
    """
    (n,) = sizes("n", n)
    every_k = sizes("ks", ks)
    others = [
        name for name in Settings.of(distributions=distributions).distributions if name not in ("normal", "logits")
    ]
    dtypes = (torch.float32, torch.float64)
    cells = [(n, k, dtype, "normal") for dtype in dtypes for k in every_k]
    cells += [(n, k, torch.float32, name) for name in others for k in sizes("distribution_ks", distribution_ks)]
    shorter = [length for length in sizes("lengths", lengths) if length != n]
    cells += [(m, k, dtype, "normal") for dtype in dtypes for m in shorter for k in every_k if k.bit_count() == 1]
    if any(k > min(m, cascade.THREADS) for m, k, *_ in cells):
        raise ValueError(f"the cascade takes a k of at most {cascade.THREADS}, and at most the array's length")
    case = functools.partial(Case, line_up=_around_the_cascade, sorted=False, observe=count_atomics)
    return [
        case(Workload("table" if m == n else "lengths", 1, m, k, dtype), distribution=name)
        for m, k, dtype, name in cells
    ]


def _around_the_cascade(workload: Workload, device: Device) -> list[Contestant]:
    steps = [Contestant(name, "values_only", functools.partial(_prepare, step)) for name, step in STEPS.items()]
    return [*steps, *contestants.line_up(["atomic"], [CUB])]


def _prepare(step: Step, workload: Workload, sorted: bool, x: torch.Tensor) -> tuple[Call, str]:
    def call(x: torch.Tensor) -> Result:
        values = cascade.run(x[0], workload.k, sentinel=step.sentinel, improvements=step.improvements)
        return values[None], None

    return call, step.implementation
