"""The values that are timed: synthetic ones that each stress another weakness, and real logits."""

import functools
from collections.abc import Callable

import torch

from topklab.core.errors import require
from topklab.lab.assets import LOGITS
from topklab.lab.bench.workloads import Workload


def _clustered(normal: torch.Tensor, workload: Workload) -> torch.Tensor:
    return normal - 40 - torch.arange(8, workload.n + 8, device=normal.device).log()


def _narrow(normal: torch.Tensor, workload: Workload) -> torch.Tensor:
    return 1 + normal.abs() * (2**-4 if workload.dtype.itemsize == 2 else 2**-12)


def _masked(normal: torch.Tensor, workload: Workload) -> torch.Tensor:
    return normal.masked_fill(torch.rand_like(normal) > 0.001, -torch.inf)


def _logits(normal: torch.Tensor, workload: Workload) -> torch.Tensor:
    sample = real_logits().to(normal.device)
    return sample[torch.randint(len(sample), (workload.rows,), device=normal.device)]


# Each makes [rows, n] values from normal ones.
DISTRIBUTIONS: dict[str, Callable[[torch.Tensor, Workload], torch.Tensor]] = {
    "normal": lambda normal, _: normal,
    "clustered": _clustered,  # like vocabulary logits: negative, with the winners near the front
    "ascending": lambda normal, _: normal.sort().values,  # every element beats all before it
    "equal": lambda normal, _: normal.fill_(0.25),
    "few_values": lambda normal, _: normal.round(),
    "narrow": _narrow,  # all keys share their leading bits
    "masked": _masked,  # constrained decoding: nearly everything is -inf
    "logits": _logits,
}


@functools.cache
def real_logits() -> torch.Tensor:
    """Next-token logits of distilbert/distilgpt2, one row per prompt."""
    return require("safetensors.torch", "measure").load_file(LOGITS)["logits"]


def applies(distribution: str, workload: Workload) -> bool:
    """Real logits are neither cut nor stretched, and integers are only normal."""
    if not workload.dtype.is_floating_point:
        return distribution == "normal"
    return distribution != "logits" or workload.n == real_logits().shape[1]


def fill(x: torch.Tensor, workload: Workload, distribution: str) -> None:
    """Overwrite a tensor of the workload's shape, drawing from the global generator of its device."""
    wide = torch.promote_types(workload.dtype, torch.float32)
    normal = torch.randn(workload.rows, workload.n, dtype=wide, device=x.device)
    values = DISTRIBUTIONS[distribution](normal, workload)
    if not x.is_floating_point():  # the type's range spans 16 standard deviations, so that none is cut off
        ends = torch.iinfo(x.dtype)
        values.mul_((ends.max - ends.min) / 16).add_((ends.max + ends.min) / 2).round_()
    x.movedim(workload.dim, -1).copy_(values)
