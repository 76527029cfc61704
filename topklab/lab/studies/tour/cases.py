"""The tour's input."""

import torch

from topklab.calls.arguments import as_int
from topklab.lab.bench.distributions import real_logits

ROWS = 64  # The recorded case that the tour shows without a GPU has this many.


def draw_logits(k: int, seed: int) -> torch.Tensor:
    """A batch of distilgpt2's next-token logits, on the CPU. Raises if the tour cannot show the top k of them."""
    logits = real_logits()
    if not 1 <= as_int("k", k) <= logits.shape[1]:
        raise ValueError(f"k must be from 1 to {logits.shape[1]}, the length of a row of these logits, not {k}")
    generator = torch.Generator().manual_seed(as_int("seed", seed))
    return logits[torch.randint(len(logits), (ROWS,), generator=generator)]
