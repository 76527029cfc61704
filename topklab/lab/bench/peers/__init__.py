"""Other projects' top-k kernels, each built from its own package, to be timed beside ours."""
