"""The command line: one module per command."""

import typer

app = typer.Typer(
    help="Exact GPU top-k, and a workbench for top-k kernels.", no_args_is_help=True, add_completion=False
)
