"""How wide the entries of tiles.py must be. Apart from it, so that a plan can ask without importing Triton."""

import torch


def entry_bits(dtype: torch.dtype, n: int) -> int:
    """`BITS` for rows of n elements, computed on the host.

    It is 32, 64 or 128: half for the key, and half for an index that is never all ones.
    """
    return next(2 * half for half in (16, 32, 64) if 8 * dtype.itemsize <= half and n < 1 << half)
