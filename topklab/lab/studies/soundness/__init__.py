"""The soundness study: searches and proofs that need no GPU, and experiments that a GPU records."""
