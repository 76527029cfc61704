"""Sizes that the kernels and the host agree on. The one module here that does not need the DSL."""

WARP = 32
BINS, PASSES = 256, 4
REGISTER_MOST_THREADS, RADIX_MOST_THREADS = 256, 1024

# The radix kernel's shared memory before its entries, in 32-bit words. Each part keeps the next 16-byte aligned.
HISTOGRAM_WORDS, TOTALS_WORDS, STATE_WORDS = BINS + 4, 2 * WARP, 4

# A row's trace is 64-bit words: for the radix kernel a record per pass, then for both a snapshot of the entries before
# the network and one after each stage.
PASS_WORDS = BINS + 2  # the histogram, the chosen byte and the remaining k
