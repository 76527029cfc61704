"""Which inputs the ladder's checks try."""

import torch

# The emulator runs a block's 512 threads one after another, so an input of many rows would take it many seconds.
_MAX_EMULATED_ROWS = 2


def is_affordable(x: torch.Tensor, k: int) -> bool:
    """For `accepts=` of `topklab.check`: any input if there is a GPU, and else only one that is quick to emulate."""
    return torch.cuda.is_available() or len(x) <= _MAX_EMULATED_ROWS
