"""`max` and `min` in plain torch operators, which serves CPU tensors.

Along an axis, torch's own CPU kernels keep the contract: the first NaN wins, or else the first of the best numbers.
Over a whole tensor they leave the sign of a zero open and make up a NaN, so those two results take a second look.
"""

import math

import torch

from topklab.core.keys import bits_of

# A tensor of this size takes long enough to read that a look at its first elements costs a few percent at most.
_MIN_ELEMENTS_TO_PROBE = 1 << 20
_PROBED_ELEMENTS = 1 << 10


def extreme_along(
    x: torch.Tensor, largest: bool, dim: int, keepdim: bool, with_values: bool
) -> tuple[torch.Tensor | None, torch.Tensor]:
    """The first greatest or least element along `dim`, as its own bits and its index. NaN beats every number."""
    if with_values:
        values, indices = x.max(dim, keepdim) if largest else x.min(dim, keepdim)
        return values, indices
    x = _as_numbers(x)
    return None, x.argmax(dim, keepdim) if largest else x.argmin(dim, keepdim)


def whole_position(x: torch.Tensor, largest: bool) -> torch.Tensor:
    """The index of the first greatest or least element in the flattened tensor."""
    x = _as_numbers(x)
    return x.argmax() if largest else x.argmin()


def whole_value(x: torch.Tensor, largest: bool) -> torch.Tensor:
    """The greatest or least element, as its own bits. Where the zeros tie, +0.0 is the greater."""
    if not x.is_floating_point():
        return x.max() if largest else x.min()
    if not largest and _looks_rectified(x) and (least := _least_if_unsigned(x)) is not None:
        return least

    value = x.max() if largest else x.min()
    number = value.item()
    if math.isnan(number):
        return _best_nan(x, largest)
    if number == 0 and (math.copysign(1, number) < 0) == largest:
        # The better zero may be there too. Read as integers, +0.0 is then the greatest element, as all others are
        # negative, and -0.0 is the least integer of all.
        bits = bits_of(x).max() if largest else bits_of(x).min()
        if bits.item() == (0 if largest else torch.iinfo(bits.dtype).min):
            return value.neg_()
    return value


def _as_numbers(x: torch.Tensor) -> torch.Tensor:
    """torch's argmax and argmin refuse bool."""
    return x.view(torch.uint8) if x.dtype == torch.bool else x


def _looks_rectified(x: torch.Tensor) -> bool:
    """Whether the least of x's first elements is zero, as after a ReLU. Its minimum would then take two passes."""
    if x.numel() < _MIN_ELEMENTS_TO_PROBE or not x.is_contiguous():
        return False
    return x.view(-1)[:_PROBED_ELEMENTS].min().item() == 0


def _least_if_unsigned(x: torch.Tensor) -> torch.Tensor | None:
    """The minimum in one pass, if x holds no sign bit and no NaN. Such floats are ordered as their bits are."""
    least, greatest = bits_of(x).aminmax()
    if least.item() < 0 or math.isnan(greatest.view(x.dtype)):
        return None
    return least.view(x.dtype)


def _best_nan(x: torch.Tensor, largest: bool) -> torch.Tensor:
    """The NaN of x that the GPU's kernel returns.

    Its keys order floats by their bits, and wrap around so that the NaNs at the losing end come out on top. So the best
    is the NaN of the losing sign with the least payload or, if there is none, the NaN with the greatest payload.
    """
    bits = bits_of(x)
    sign_bit = torch.iinfo(bits.dtype).min
    losing_infinity = bits_of(x.new_full((), -math.inf if largest else math.inf))
    payloads = round(1 / torch.finfo(x.dtype).eps) - 1

    # The NaNs of a sign follow its infinity. Integers wrap around, so this shift makes them the least of all.
    shift = losing_infinity + 1 + sign_bit
    least = (bits - shift).min()
    if least.item() < sign_bit + payloads:
        return (least + shift).view(x.dtype)
    # All NaNs have the winning sign. With that sign made positive, the greatest payload is the greatest integer.
    best = bits.max() if largest else (bits ^ sign_bit).max() ^ sign_bit
    return best.view(x.dtype)
