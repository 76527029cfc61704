"""Writes the generated parts of README.md and docs/: every measured figure, and the API reference."""
