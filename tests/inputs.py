"""Seeded inputs that are hard on a top-k."""

import math

import torch

from topklab.core.keys import bits_of

KINDS = (
    "normal",
    "any_bits",
    "specials",
    "few_values",
    "equal",
    "ascending",
    "descending",
    "masked",
    "narrow",
    "waves",
)


def make(kind, shape, dtype=torch.float32, seed=0):
    """A CPU tensor; the ordered kinds run along the last axis."""
    generator = torch.Generator().manual_seed(seed)
    if kind == "any_bits":
        raw = torch.randint(256, (math.prod(shape) * dtype.itemsize,), dtype=torch.uint8, generator=generator)
        return raw.view(dtype).view(shape)
    if kind == "specials":
        pool = bits_of(specials(dtype))
        return pool[torch.randint(len(pool), shape, generator=generator)].view(dtype)
    x = torch.randn(shape, dtype=torch.float64, generator=generator)
    match kind:
        case "few_values":
            x = x.round()
        case "equal":
            x.fill_(0.25)
        case "ascending" | "descending":
            x = x.sort(descending=kind == "descending").values
        case "masked":
            x = x.masked_fill(torch.rand(shape, generator=generator) > 0.01, -math.inf)
        case "narrow":
            x = 1 + x.abs() * (torch.finfo(dtype).eps * 50 if dtype.is_floating_point else 0.05)
        case "waves":  # neighbours are alike, so a sample says less than its size suggests
            x = (torch.arange(shape[-1]) / 150 + 9 * x[..., :1]).sin() * (
                torch.arange(shape[-1]) / 1700
            ).cos() + x / 999
    if dtype.is_floating_point:
        return x.to(dtype)
    limits = torch.iinfo(dtype)
    return (x * min(limits.max / 5, 1e6)).clamp(max(limits.min, -1e9), limits.max).to(dtype)


def specials(dtype):
    """The ends of the range, and for floats both zeros, denormals, and NaNs of both signs with different payloads."""
    if not dtype.is_floating_point:
        limits = torch.iinfo(dtype)
        return torch.tensor([limits.min, limits.min + 1, 0, 1, limits.max - 1, limits.max], dtype=dtype)
    limits = torch.finfo(dtype)
    positive = bits_of(torch.tensor([0, 1, limits.tiny, limits.max, math.inf, math.nan], dtype=dtype))
    positive = torch.cat([positive, positive[[0, 4]] + 1, positive.new_tensor([torch.iinfo(positive.dtype).max])])
    return torch.cat([positive, positive | torch.iinfo(positive.dtype).min]).view(dtype)
