"""The Triton kernels of `topklab.route`: the backward pass, and the forward pass of layers too large for a team."""
