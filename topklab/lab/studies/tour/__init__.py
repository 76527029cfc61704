"""The tour study."""
