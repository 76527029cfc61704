"""Runs our copies of the published kernels on their smallest failing inputs, and on real logits."""

from typing import Any

import torch

import topklab
from topklab.core.keys import bits_of, dtype_name
from topklab.lab.bench.distributions import real_logits
from topklab.lab.check.report import spell
from topklab.lab.studies.soundness.cases import CORRECTED, KERNELS, PUBLISHED, examples

LOGITS_K = 50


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
