"""Whether a top-k function is right: `topklab.check`, its inputs, and the judge of a result."""
