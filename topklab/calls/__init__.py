"""The one path from an operator's arguments to a launch. docs/architecture.md follows a call along it."""
