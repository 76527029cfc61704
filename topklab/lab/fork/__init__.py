"""topklab.fork: a copy of a variant's device source that the user edits and runs."""
