"""Altair views of records and results."""
