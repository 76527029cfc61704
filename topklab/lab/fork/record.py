"""fork.json, which makes a folder a fork. It names no path, so the folder can be moved or copied to another host."""

import dataclasses
import json
import re
from dataclasses import dataclass
from pathlib import Path

FILE_NAME = "fork.json"
FORMAT = 1
NAME_PATTERN = re.compile(r"[A-Za-z]\w*", re.ASCII)


@dataclass(frozen=True)
class Record:
    name: str
    variant: str
    originals: dict[str, str]  # The text of each file as it was copied, which is what `diff` compares with.

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **dataclasses.asdict(self)}, indent=1) + "\n"


def read_record(folder: Path) -> Record:
    path = folder / FILE_NAME

    def damaged(cause: object) -> ValueError:
        return ValueError(
            f"{path} is damaged ({cause}). Your source files are untouched: make a new fork in another folder, and "
            "copy them into it"
        )

    try:
        fields = json.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise damaged(error) from None
    if not isinstance(fields, dict) or type(fields.get("format")) is not int:
        raise damaged("it has no format number")
    if fields["format"] != FORMAT:
        raise ValueError(f"{path} has format {fields['format']}, and this topklab reads {FORMAT}; upgrade topklab")
    name, variant, originals = (fields.get(key) for key in ("name", "variant", "originals"))
    if not (isinstance(name, str) and NAME_PATTERN.fullmatch(name) and isinstance(variant, str)):
        raise damaged("it does not name the fork and its variant")
    if not (isinstance(originals, dict) and all(isinstance(text, str) for text in originals.values())):
        raise damaged("it does not hold the original files")
    return Record(name, variant, originals)
