"""Writing a file so that a reader sees all of it or none of it."""

import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to; it takes the place of `path` only if the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.{path.name}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(folder: Path, suffixes: tuple[str, ...]) -> None:
    """Remove the drafts of files with these suffixes. `replacing` leaves one if its process is killed outright."""
    for path in folder.glob(".*"):
        if re.match(r"\.[0-9a-f]{32}\.", path.name) and path.suffix in suffixes:
            path.unlink(missing_ok=True)
