"""Top-k, max and min as instructions of one reduction kernel, run by a thread, a warp or a block per output."""
