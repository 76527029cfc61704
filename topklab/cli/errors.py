"""Errors that the user can mend, as one line instead of a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager

import typer

from topklab.core.errors import CompileError, MissingExtraError
from topklab.lab.bench.measure import NoGpuError


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError, CompileError, MissingExtraError, NoGpuError) as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(2) from error
