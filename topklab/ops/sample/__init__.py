"""Sampling from logits: `sample` and `logprobs`."""
