"""topklab.include_dir."""

from topklab.runtime.nvrtc import INCLUDE_DIR


def include_dir() -> str:
    """The folder to give a CUDA compiler with -I, for `#include "topklab/topk.cuh"` and the other headers."""
    return str(INCLUDE_DIR)
