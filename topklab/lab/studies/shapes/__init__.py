"""The shapes study."""
