"""The heuristics study."""
