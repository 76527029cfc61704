"""The random numbers of device/philox.cuh, in torch. A 32-bit word lies in an int64, whose products wrap around."""

import torch

_ROUNDS = 10
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_INCREMENTS = (0x9E3779B9, 0xBB67AE85)
_WORD = 2**32 - 1

# 2^64 over the golden ratio, as a signed number. Its multiples lie far apart, so the rows of one seed do not repeat
# those of a nearby seed.
_SEED_STEP = 0x9E3779B97F4A7C15 - 2**64


def seeds_by_row(seed: int | torch.Tensor, rows: int, device: torch.device) -> torch.Tensor:
    """The seeds that one seed stands for. The first row keeps it."""
    return seed + torch.arange(rows, device=device) * _SEED_STEP


def fractions(seed: torch.Tensor, offset: torch.Tensor, draw: torch.Tensor | int, step: int) -> torch.Tensor:
    """Uniform numbers from 0 to below 1, in float64: the leading 53 of the 64 bits that the kernel uses."""
    high, low, _, _ = philox((offset & _WORD, _high_word(offset), draw, step), (seed & _WORD, _high_word(seed)))
    return ((high << 21) | (low >> 11)).double() / 2**53


def philox(counter: tuple[torch.Tensor | int, ...], key: tuple[torch.Tensor, torch.Tensor]) -> tuple[torch.Tensor, ...]:
    """Philox4x32-10: four random words from four words of counter and two of key."""
    words = [torch.zeros_like(key[0]) + word for word in counter]
    for round_ in range(_ROUNDS):
        first, second = words[0] * _MULTIPLIERS[0], words[2] * _MULTIPLIERS[1]
        keys = [(word + round_ * increment) & _WORD for word, increment in zip(key, _KEY_INCREMENTS, strict=True)]
        words = [
            _high_word(second) ^ words[1] ^ keys[0],
            second & _WORD,
            _high_word(first) ^ words[3] ^ keys[1],
            first & _WORD,
        ]
    return tuple(words)


def _high_word(x: torch.Tensor) -> torch.Tensor:
    return (x >> 32) & _WORD
