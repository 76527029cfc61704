"""The calls whose overhead is measured, as (rows, n, k)."""

CASES = ((1, 151936, 50), (128, 256, 8))  # sampling one token, and routing a small batch
