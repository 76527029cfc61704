"""What the sampling study times: shapes, kinds of logits and modes. Also the real logits that it examines."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from topklab.lab.bench.settings import Names, words
from topklab.lab.bench.workloads import Workload, parse

TOP_K, TOP_P, LOGPROBS_K = 50, 0.9, 20
BATCHES = (1, 8, 64, 256, 1024)
VOCABULARIES = ((151936, torch.float32), (128256, torch.bfloat16))  # those of Qwen and of Llama 3
_TEMPERATURES = (0.85, 1.05)  # Each row draws its own from this range.
_DTYPES = (torch.float16, torch.bfloat16, torch.float32)

# A run's table has the mode in the place of the regime. The peers run the first three, and ours alone the others.
CONTESTED_MODES = PLAIN, WITH_TOP_P, WITH_BOTH = ("plain", "top-p", "top-k, top-p")
MIXED, LOGPROBS, DECODE = "mixed", "logprobs", "decode"
_KINDS_IN_A_MIXED_BATCH = 3

# Rows of the real logits, with their prompts: from a next token that is all but certain to one that is wide open.
PROMPTS = {2: "Thank you very", 3: "The capital of France is", 15: "The"}


def _peaked(x: Tensor) -> Tensor:
    """Zipf's law with an exponent of 1.5, in random order: top-p keeps a few dozen tokens."""
    return 20 - 1.5 * (x.shape[-1] * torch.rand_like(x, dtype=torch.float32)).log1p()


def _flat(x: Tensor) -> Tensor:
    """Top-p keeps about a quarter of the vocabulary."""
    return 2 * torch.randn_like(x, dtype=torch.float32)


LOGITS: dict[str, Callable[[Tensor], Tensor]] = {"peaked": _peaked, "flat": _flat}  # fp32 values in the shape of x


class Case(NamedTuple):
    """One mode on one shape. The workload's regime is the mode, and its k is 0 where there is no top-k."""

    workload: Workload
    temperature: Tensor
    top_k: int | Tensor = 0
    top_p: float | Tensor = 1.0


def shapes(names: Names = ()) -> list[Workload]:
    """The study's own shapes, or those that a user spells as for `topklab measure`. Their k is top-k."""
    if not words(names):
        return [Workload("own", rows, n, TOP_K, dtype) for n, dtype in VOCABULARIES for rows in BATCHES]
    chosen = []
    for name in dict.fromkeys(words(names)):
        if not name[0].isdecimal():
            raise ValueError(f"sampling takes shapes such as 64x151936,k=50,dtype=bf16, not {name!r}")
        shape = parse(name)
        if shape.dtype not in _DTYPES or shape.dim != -1 or not shape.largest:
            raise ValueError(f"sampling takes fp16, bf16 or fp32 logits, without dim or largest; not {name!r}")
        chosen.append(shape)
    return chosen


def cases_of(shape: Workload, where: torch.device) -> list[Case]:
    def workload(mode: str, k: int) -> Workload:
        return dataclasses.replace(shape, regime=mode, k=k)

    temperature = torch.empty(shape.rows, device=where).uniform_(*_TEMPERATURES)
    cases = [
        Case(workload(PLAIN, 0), temperature),
        Case(workload(WITH_TOP_P, 0), temperature, top_p=TOP_P),
        Case(workload(WITH_BOTH, shape.k), temperature, shape.k, TOP_P),
        Case(workload(LOGPROBS, min(LOGPROBS_K, shape.n)), temperature),
    ]
    if shape.rows >= _KINDS_IN_A_MIXED_BATCH:
        # The rows take turns: top-p alone, then top-k with top-p, then greedy.
        kind = torch.arange(shape.rows, device=where) % _KINDS_IN_A_MIXED_BATCH
        top_k, top_p = torch.where(kind == 1, shape.k, 0), torch.full_like(temperature, TOP_P)
        cases.append(Case(workload(MIXED, shape.k), temperature.masked_fill(kind == 2, 0), top_k, top_p))
    return cases
