"""The atomic cascade for small k, after the proposal for CUB in NVIDIA/cccl issue 8274, corrected and with indices."""
