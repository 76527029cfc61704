"""Timing: `topklab.bench`, `topklab.autotune`, the peers, and the runs that the studies record."""
