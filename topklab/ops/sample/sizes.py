"""The sizes that the sampling kernels fix. The twin shares them, since they decide which token a seed gives."""

import torch

MAX_VOCABULARY = 1 << 30  # Positions in a row are 32-bit.
MAX_ROWS = 1 << 27  # With a cluster of 16 blocks for each, the grid stays within CUDA's limit.

MAX_RANKED_K = 1024  # as in device/sample.cu
CANDIDATES = 8  # as in device/rejection.cuh

# A chunk, as in device/chunks.cuh.
LOADS = 4
LANES = 32
_LOAD_BYTES = 16


def load_width(dtype: torch.dtype) -> int:
    return _LOAD_BYTES // dtype.itemsize


def chunk_length(dtype: torch.dtype) -> int:
    return LOADS * LANES * load_width(dtype)
