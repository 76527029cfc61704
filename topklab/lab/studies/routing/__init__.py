"""The routing study."""
