"""`topklab.max`, `min`, `argmax` and `argmin`."""
