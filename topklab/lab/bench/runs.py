"""A measured run, and its file: tidy Parquet that holds its own manifest."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from topklab.core.errors import require
from topklab.core.files import replacing

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1

CASE = ["regime", "workload", "rows", "n", "k", "dtype", "dim", "largest", "distribution", "sorted", "timing"]
ENTRY = ["contestant", "role", "implementation", "status", "detail"]
COLUMNS = [*CASE, *ENTRY, "sample", "microseconds"]


@dataclass(frozen=True, eq=False)
class Run:
    """One row per sample. A contestant with a status other than `ok` has one row for the case, without a time."""

    samples: "pd.DataFrame"
    manifest: dict[str, Any]

    def save(self, path: Path) -> None:
        """The manifest goes inside the file, so that the two never part; a copy beside it is for reading."""
        table = self.samples.copy()
        table.attrs = {"topklab": self.manifest}
        with replacing(path) as draft:
            table.to_parquet(draft, index=False, compression="zstd")
        with replacing(path.with_suffix(".manifest.json")) as draft:
            draft.write_text(json.dumps(self.manifest, indent=2) + "\n", "utf-8")

    @classmethod
    def load(cls, path: Path) -> "Run":
        try:
            table = require("pandas", "measure").read_parquet(path, engine="pyarrow")
        except ValueError as error:
            raise ValueError(f"{path} is not a Parquet file from `topklab measure`: {error}") from error
        manifest = table.attrs.pop("topklab", None)
        if manifest is None:
            raise ValueError(f"{path} has no manifest inside, so it is not from `topklab measure`")
        if manifest["format_version"] > FORMAT_VERSION:
            raise ValueError(f"{path} has format {manifest['format_version']}; this topklab reads {FORMAT_VERSION}")
        if missing := [column for column in COLUMNS if column not in table]:
            raise ValueError(f"{path} lacks the columns {', '.join(missing)}")
        return cls(table, manifest)
