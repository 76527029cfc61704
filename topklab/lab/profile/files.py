"""A profile as a file: JSON, compressed with gzip, whose checksum shows any damage. A table is stored by columns."""

import gzip
import json
import zlib
from pathlib import Path
from typing import Any

from topklab.core.files import replacing
from topklab.lab.profile.tables import COLUMNS, table

FORMAT, VERSION = "topklab profile", 1
_TEXTS = ("problem", "device")


def save(parts: dict[str, Any], path: Path) -> None:
    stored = {"format": FORMAT, "version": VERSION, "notes": parts["notes"], **{name: parts[name] for name in _TEXTS}}
    for name in COLUMNS:
        frame = parts[name]
        stored[name] = frame.astype(object).where(frame.notna(), None).to_dict("list")  # JSON has no NaN.
    with replacing(path) as draft:
        draft.write_bytes(gzip.compress(json.dumps(stored, separators=(",", ":")).encode(), mtime=0))


def load(path: Path) -> dict[str, Any]:
    packed = path.read_bytes()
    try:
        stored = json.loads(gzip.decompress(packed))
    except (EOFError, OSError, RecursionError, ValueError, zlib.error) as error:
        raise ValueError(f"{path} is not a saved profile, or is damaged or cut short: {error}") from None
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise ValueError(f"{path} is not a saved profile")
    version = stored.get("version")
    if type(version) is not int or version < 1:
        raise ValueError(f"{path} is a damaged profile: it has no format version")
    if version > VERSION:
        raise ValueError(f"{path} has format version {version}, and this topklab reads {VERSION}; upgrade topklab")
    try:
        tables = {name: table(name, {each: stored[name][each] for each in COLUMNS[name]}) for name in COLUMNS}
        notes = {str(part): str(note) for part, note in stored["notes"].items()}
        return {"notes": notes, **{name: str(stored[name]) for name in _TEXTS}, **tables}
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is a damaged profile: {error!r}") from None
