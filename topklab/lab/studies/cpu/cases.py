"""The calls that are timed on the CPU, and the kinds of data that they are timed on."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch


class Case(NamedTuple):
    """A call of `function` on a [rows, n] tensor. Only `topk` is passed k."""

    rows: int
    n: int
    k: int
    options: tuple[tuple[str, Any], ...] = ()
    function: str = "topk"

    @property
    def data(self) -> dict[str, Callable[[torch.Tensor], torch.Tensor]]:
        return DATA if self.function == "topk" else EXTREME_DATA

    @property
    def label(self) -> str:
        options = [f"{name}={value}" for name, value in self.options]
        if self.function == "topk":
            return ", ".join([f"{self.rows} x {self.n}", f"k={self.k}", *options])
        return ", ".join([f"`{self.function}` of {self.rows} x {self.n}", *options])


TOPK_CASES = (
    Case(640, 151936, 50),
    Case(64, 151936, 50, (("largest", False),)),
    Case(1, 151936, 50),
    Case(65536, 128, 1),
    Case(65536, 128, 2),  # at k * 64 = n, the last k for which torch uses its faster algorithm
    Case(65536, 128, 4),
    Case(65536, 128, 4, (("sorted", False),)),
    Case(262144, 16, 2),
    Case(4096, 4096, 64),
    Case(4096, 4096, 64, (("dim", 0),)),
    Case(4000, 4000, 8, (("dim", 0),)),
    Case(512, 4096, 2048),
    Case(512, 4096, 2048, (("sorted", False),)),
    Case(512, 4096, 4096),
    Case(1, 2**24, 1),
    Case(1, 2**24, 100),
    Case(1, 2**24, 65536),
    Case(1, 2**21, 2**20),
    Case(1, 2**21, 2**21),
)
SMALL_CASES = (Case(1, 128, 4), Case(8, 128, 4), Case(1, 8192, 8), Case(128, 256, 8), Case(1, 50257, 50))
EXTREME_CASES = tuple(
    Case(2048, 4096, 1, options, function)
    for function in ("max", "min", "argmax", "argmin")
    for options in ((("dim", 1),), (("dim", 0),), ())
)
REGIMES = {"topk": TOPK_CASES, "small": SMALL_CASES, "extremes": EXTREME_CASES}

# How each kind of data is made from normal fp32 numbers.
DATA: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "Normal fp32": lambda x: x,
    "Normal fp64": lambda x: torch.randn_like(x, dtype=torch.float64),
    "Normal bf16": lambda x: x.bfloat16(),
    "All equal": torch.ones_like,
    "Few values": torch.round,
    "99% -inf": lambda x: x.masked_fill(torch.rand_like(x) > 0.01, -math.inf),
}
EXTREME_DATA: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "fp32": lambda x: x,
    "fp32 after ReLU": torch.relu,
    "fp64": lambda x: x.double(),
    "bf16": lambda x: x.bfloat16(),
    "int32": lambda x: (x * 1000).int(),
}
