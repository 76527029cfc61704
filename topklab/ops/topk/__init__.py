"""`topklab.topk`, and the functions that are built on it."""
