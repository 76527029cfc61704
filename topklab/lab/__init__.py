"""Measuring, checking and reporting."""
