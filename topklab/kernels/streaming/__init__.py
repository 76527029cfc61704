"""Triton's streaming top-k for expert routing: the `streaming` variant, and the kernels behind `topklab.route`."""
