"""Where topklab meets the rest of PyTorch."""
