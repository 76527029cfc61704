"""What each variant declares that it takes, written out apart from its planner. A refusal inside these limits fails."""

import torch

from topklab.core.keys import DTYPES


def _reduction(max_steps):
    """A thread's work is about n * k over the size of its team, and the limit is stated only roughly."""
    return lambda dtype, n, k: k <= (330 if dtype.itemsize == 8 else 496) and n * max(k, 8) <= max_steps // 16


_FLOAT32 = (torch.float32,)
_LIMITS = {
    "sieve": (DTYPES, lambda dtype, n, k: True),
    "atomic": ((torch.float32, torch.float64, torch.int32, torch.int64), lambda dtype, n, k: k <= 1024),
    "register": (_FLOAT32, lambda dtype, n, k: n <= 2048),
    "radix": (_FLOAT32, lambda dtype, n, k: n <= 2**30 and k <= 8192),
    "radix_deterministic": (_FLOAT32, lambda dtype, n, k: n <= 2**30 and k <= 8192),
    "looped": (DTYPES, lambda dtype, n, k: k <= 1024 and n <= 2**22),
    "persistent": (DTYPES, lambda dtype, n, k: k <= 1024 and n <= 16384),
    "cooperative": (DTYPES, lambda dtype, n, k: k <= 1024 and n <= 2**22),
    "unit": (DTYPES, _reduction(2**24)),
    "plane": (DTYPES, _reduction(2**29)),
    "cube": (DTYPES, lambda dtype, n, k: k <= (330 if dtype.itemsize == 8 else 496) and n < 2**32),
    "streaming": (DTYPES, lambda dtype, n, k: n * -(-k // 128) <= 2**30),
}


def declares(variant, dtype, n, k):
    """Every built-in variant also declares all of `topk`'s options, and any strides. A new one must be listed here."""
    dtypes, holds = _LIMITS[variant]
    return dtype in dtypes and holds(dtype, n, k)
