"""The forward pass of `topklab.route` in CUDA C++, for layers whose row fits the registers of a team of lanes."""
