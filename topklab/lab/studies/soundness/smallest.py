"""The smallest inputs on which the published kernels fail, and what they make of real logits."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

import topklab
from topklab.core.keys import bits_of, dtype_name
from topklab.lab.bench.distributions import real_logits
from topklab.lab.check.report import spell
from topklab.lab.published import cascade
from topklab.lab.published.streaming import published_streaming

LOGITS_K = 50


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


def smallest(where: torch.device) -> list[dict[str, Any]]:
    """Each example through the kernel on `where`, and through its model."""
    rows = []
    for kernel, cause, x in examples():
        got, model = (KERNELS[kernel](bits_of(x)[None].to(on).view(x.dtype), 1) for on in (where, "cpu"))
        right = (x[None, :1], torch.zeros(1, 1, dtype=torch.int64)) if len(x) == 1 else topklab.topk(x[None], 1)
        rows.append(
            {
                "kernel": kernel,
                "cause": cause,
                "x": f"{spell(x)} {dtype_name(x.dtype)}",
                "expected": spell_result(right if isinstance(got, tuple) else right[0]),
                "got": spell_result(got),
                "model": spell_result(model),
            }
        )
    return rows


def logits(where: torch.device) -> list[dict[str, Any]]:
    """How many of the winners of whole rows of real logits each kernel gets wrong."""
    x = real_logits()
    right = x.sort(descending=True, stable=True).values[:, :LOGITS_K]
    kernels = {name: KERNELS[name] for name in (PUBLISHED, CORRECTED)}
    kernels["atomic"] = lambda x, k: topklab.topk(x, k, variant="atomic").values
    rows = []
    for name, top in kernels.items():
        wrong = bits_of(top(x.to(where), LOGITS_K)).cpu() != bits_of(right)
        counts = {"wrong": wrong.sum(), "negative": (right < 0).sum(), "wrong_rows": wrong.any(1).sum()}
        rows.append({"kernel": name, "rows": len(x), "k": LOGITS_K} | {key: int(n) for key, n in counts.items()})
    return rows


def spell_result(result: Any) -> str:
    parts = result if isinstance(result, tuple) else (result,)
    return " at ".join(spell(bits_of(part)[0].cpu().view(part.dtype)) for part in parts)
