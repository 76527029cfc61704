"""`topklab.trace`, and the file that a trace is saved in."""
