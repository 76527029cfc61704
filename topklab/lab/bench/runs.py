"""A measured run, and its file: tidy Parquet that holds its own manifest."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from topklab.core.files import replacing
from topklab.lab.bench import parquet

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1

CASE = ["regime", "workload", "rows", "n", "k", "dtype", "dim", "largest", "distribution", "sorted", "timing"]
ENTRY = ["contestant", "role", "implementation", "status", "detail"]
COLUMNS = [*CASE, *ENTRY, "sample", "microseconds"]
NOT_RUN = ("unsupported", "missing")  # the statuses of a contestant that refused the case, and of one that was absent


@dataclass(frozen=True, eq=False)
class Run:
    """One row per sample. A contestant with a status other than `ok` has one row for the case, without a time."""

    samples: "pd.DataFrame"
    manifest: dict[str, Any]

    def save(self, path: Path) -> None:
        """Write the run as Parquet. The manifest goes inside, so it cannot get lost, and a copy for people beside."""
        table = self.samples.copy()
        table.attrs = {"topklab": self.manifest}
        parquet.write(table, path)
        with replacing(path.with_suffix(".manifest.json")) as draft:
            draft.write_text(json.dumps(self.manifest, indent=2) + "\n", "utf-8")

    @classmethod
    def load(cls, path: Path) -> "Run":
        """Read what `save` wrote, or a saved frame of `topklab.bench`. Any other or damaged file is a ValueError."""
        table = parquet.read(Path(path).expanduser())
        manifest = table.attrs.pop("topklab", None)
        if manifest is None:
            raise ValueError(f"{path} has no manifest inside, so it is not from `topklab measure`")
        if not isinstance(manifest, dict) or not isinstance(manifest.get("format_version"), int):
            raise ValueError(f"{path} is damaged: its manifest has no format version")
        if manifest["format_version"] > FORMAT_VERSION:
            raise ValueError(f"{path} has format {manifest['format_version']}; this topklab reads {FORMAT_VERSION}")
        if missing := [column for column in COLUMNS if column not in table]:
            raise ValueError(f"{path} lacks the columns {', '.join(missing)}")
        return cls(table, manifest)
