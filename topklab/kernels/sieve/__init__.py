"""The default engine: find a bound that all winners reach, filter in one read, rank the survivors."""
