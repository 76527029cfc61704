"""topklab lab."""

import os
import shutil
import sys
from pathlib import Path
from typing import Annotated

import typer

from topklab.cli.errors import explained
from topklab.core.errors import require
from topklab.core.files import replacing
from topklab.lab.assets import NOTEBOOKS

# Options that this command does not know, such as --port, go to JupyterLab.
CONTEXT_SETTINGS = {"allow_extra_args": True, "ignore_unknown_options": True}

# Naming the file instead would open it in a local browser, but the address printed for a remote one would miss it.
_TOUR_URL = "/lab/tree/tour.ipynb"


def lab(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(file_okay=False, metavar="DIR", help="Where your copies go.")],
    start: Annotated[bool, typer.Option("--open/--no-open", help="Without it the notebooks are only copied.")] = True,
) -> None:
    """Copy the notebooks into a folder of yours, and open the tour in JupyterLab. No file is ever overwritten.

    Further options after DIR, such as --port 9000 or --no-browser, go to JupyterLab.
    """
    with explained():
        if str(folder).startswith("-"):
            raise ValueError(f"name the folder before {folder}, as in `topklab lab my-notebooks {folder}`")
        if context.args and not start:
            raise ValueError(f"{context.args[0]} would go to JupyterLab, which --no-open does not start")
        folder = folder.expanduser().resolve()
        copied, kept = _copy_notebooks(folder)
        if copied:
            typer.echo(f"Copied into {folder}: {', '.join(copied)}")
        if kept:
            typer.echo(f"Already in {folder}, and left as they are: {', '.join(kept)}")
        if not start:
            return
        require("jupyterlab", "workbench")
    # This very Python starts JupyterLab. A `jupyter` on the PATH may belong to an environment without topklab.
    command = [sys.executable, "-m", "jupyterlab", f"--notebook-dir={folder}", f"--LabApp.default_url={_TOUR_URL}"]
    os.execv(sys.executable, [*command, *context.args])


def _copy_notebooks(folder: Path) -> tuple[list[str], list[str]]:
    """The names of the notebooks that were copied, and of those that the folder had already."""
    copied, kept = [], []
    for source in sorted(NOTEBOOKS.glob("[!.]*.ipynb")):
        target = folder / source.name
        if os.path.lexists(target):
            kept.append(source.name)
            continue
        with replacing(target) as draft:
            # This takes no permissions along, so a read-only install gives writable copies.
            shutil.copyfile(source, draft)
        copied.append(source.name)
    return copied, kept
