"""Parquet files that show when they are damaged, and that pandas still reads as any other.

Parquet's own checksums cover the data pages, but not their headers or the footer, which holds the schema and the
manifest. So the footer also holds a SHA-256 of the whole file, taken while the digest's own place was all zeros.
"""

import hashlib
import io
import json
import re
from pathlib import Path
from typing import TYPE_CHECKING

from topklab.core.errors import require
from topklab.core.files import replacing

if TYPE_CHECKING:
    import pandas as pd

# Both the key and its value are marked. If damage hides one of them, the other still shows that there was a digest.
_KEY, _PREFIX = b"topklab.checksum", b"topklab-sha256:"
_BLANK = _PREFIX + b"0" * 64
_DIGEST = re.compile(_PREFIX + b"[0-9a-f]{64}")


def write(frame: "pd.DataFrame", path: Path) -> None:
    """Write a frame with its `attrs` and without its index."""
    arrow, parquet = require("pyarrow", "measure"), require("pyarrow.parquet", "measure")
    table = arrow.Table.from_pandas(frame, preserve_index=False)
    metadata = {b"PANDAS_ATTRS": json.dumps(frame.attrs), _KEY: _BLANK}  # pandas reads `attrs` from the first key
    table = table.replace_schema_metadata(table.schema.metadata | metadata)
    buffer = io.BytesIO()
    parquet.write_table(table, buffer, compression="zstd", write_page_checksum=True)
    content = buffer.getvalue()
    with replacing(path) as draft:
        draft.write_bytes(content.replace(_BLANK, _digest_of(content)))


def read(path: Path) -> "pd.DataFrame":
    """Read a frame, or raise ValueError. A file without checksums, such as one that pandas wrote, is trusted."""
    pandas, arrow = require("pandas", "measure"), require("pyarrow", "measure")
    content = path.read_bytes()
    if not _matches_its_digest(content):
        raise ValueError(f"{path} is damaged: it does not match its checksum. Copy it again, or measure again")
    try:
        return pandas.read_parquet(io.BytesIO(content), engine="pyarrow", page_checksum_verification=True)
    except (ValueError, OSError, KeyError, TypeError, arrow.ArrowException) as error:  # it depends on what is damaged
        raise ValueError(f"{path} is not a Parquet file from `topklab measure`, or is damaged: {error!r}") from error


def _matches_its_digest(content: bytes) -> bool:
    found = _DIGEST.search(content)
    if found is None:
        return _KEY not in content
    # A copy that pyarrow wrote has the blank, which it takes from the Arrow schema that is stored beside the digest.
    return found[0] in (_BLANK, _digest_of(content.replace(found[0], _BLANK)))


def _digest_of(content: bytes) -> bytes:
    return _PREFIX + hashlib.sha256(content).hexdigest().encode()
