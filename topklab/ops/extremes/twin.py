"""`max` and `min` in plain torch operators, which serves CPU tensors."""

import torch

from topklab.core.keys import bits_of


def extreme_along(
    x: torch.Tensor, largest: bool, dim: int, keepdim: bool, with_values: bool
) -> tuple[torch.Tensor | None, torch.Tensor]:
    """The first greatest or least element along `dim`, as its own bits and its index. NaN beats every number."""
    indices = x.argmax(dim, True) if largest else x.argmin(dim, True)
    values = bits_of(x).gather(dim, indices).view(x.dtype)
    if not keepdim:
        values, indices = values.squeeze(dim), indices.squeeze(dim)
    return values if with_values else None, indices


def whole_position(x: torch.Tensor, largest: bool) -> torch.Tensor:
    """The index of the first greatest or least element in the flattened tensor."""
    return x.argmax() if largest else x.argmin()


def whole_value(x: torch.Tensor, largest: bool) -> torch.Tensor:
    """The greatest or least element, as its own bits. Where the zeros tie, +0.0 is the greater."""
    from topklab.ops.extremes import function

    return function.max(x) if largest else function.min(x)
