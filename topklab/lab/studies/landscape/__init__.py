"""The landscape study."""
