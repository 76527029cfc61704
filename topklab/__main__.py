"""`python -m topklab`, for a checkout that is not installed."""

from topklab.cli import app

app(prog_name="topklab")
