"""Triton top-k kernels planned by TorchInductor's reduction heuristics: looped, persistent and cooperative."""
