"""Our copies of two published kernels, faults included, and the smallest inputs on which they fail.

They were written from descriptions. The kernels that run as their authors shipped them are in originals.py.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from topklab.core.keys import bits_of
from topklab.lab.bench.distributions import real_logits
from topklab.lab.published import cascade
from topklab.lab.published.streaming import published_streaming


def cascade_with(sentinel: cascade.Sentinel) -> Callable[[torch.Tensor, int], torch.Tensor]:
    """The values-only cascade on each row: its kernels on a GPU, the stepper on the CPU."""

    def top(x: torch.Tensor, k: int) -> torch.Tensor:
        one_row = cascade.run if x.is_cuda else cascade.simulate
        return torch.stack([bits_of(one_row(row, k, sentinel=sentinel)) for row in x]).view(x.dtype)

    top.__name__ = f"the cascade with the {sentinel} sentinel"
    return top


PUBLISHED, CORRECTED, STREAMING = "cascade as published", "cascade, sentinel corrected", "streaming as published"
KERNELS: dict[str, Callable[[torch.Tensor, int], Any]] = {
    PUBLISHED: cascade_with("published"),
    CORRECTED: cascade_with("lowest"),
    STREAMING: published_streaming,
}


class Example(NamedTuple):
    kernel: str
    cause: str
    x: torch.Tensor  # one row; k is 1


def examples() -> list[Example]:
    """A failing input for each known cause."""
    best_logits = real_logits().amax(1)
    return [
        Example(PUBLISHED, "sentinel", torch.tensor([-1.0])),
        Example(PUBLISHED, "sentinel", torch.tensor([-1.0], dtype=torch.float64)),
        Example(PUBLISHED, "sentinel", torch.tensor([-2], dtype=torch.int32)),
        Example(PUBLISHED, "sentinel", torch.tensor([0], dtype=torch.uint32)),
        Example(PUBLISHED, "sentinel, on a real logit", best_logits[best_logits < 0][:1]),
        Example(CORRECTED, "a negative NaN ranks lowest", torch.tensor([-math.nan, 0.0])),
        Example(CORRECTED, "-0.0 is below +0.0", torch.tensor([-0.0, 0.0])),
        Example(STREAMING, "-inf padding", torch.tensor([-math.nan])),
        Example(STREAMING, "-0.0 is below +0.0", torch.tensor([-0.0, 0.0])),
    ]
