"""Reading a notebook as its author saved it, in any version of the format and for any Python kernel."""

import json
import warnings
from pathlib import Path

import nbformat


def is_path(word: str) -> bool:
    """Whether a word names a user's notebook, as `speed.ipynb` does, and not one of ours, as `speed` does."""
    return word.lower().endswith(".ipynb") or "/" in word


def read_notebook(path: Path) -> nbformat.NotebookNode:
    """The notebook in format 4, set to run with this Python. Raises ValueError if the file is no Python notebook."""
    try:
        text = json.dumps(json.loads(path.read_bytes()))  # nbformat would trip over a byte order mark, or UTF-16.
    except ValueError as error:
        raise ValueError(f"{path} is not a notebook, or is damaged: it is not valid JSON ({error})") from None
    try:
        with warnings.catch_warnings(action="ignore"):  # nbformat warns of missing and repeated ids as it mends them.
            notebook = nbformat.v4.upgrade(nbformat.convert(nbformat.reader.reads(text), 4))
            _, notebook = nbformat.validator.normalize(notebook, strip_invalid_metadata=True)
        nbformat.validate(notebook)
    except (nbformat.ValidationError, AttributeError, ImportError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a notebook, or is damaged: {str(error).splitlines()[0]:.200}") from None
    metadata = notebook.metadata
    language = metadata.get("kernelspec", {}).get("language") or metadata.get("language_info", {}).get("name", "python")
    if language.lower() != "python":
        raise ValueError(f"{path} is a notebook in {language}, and a report runs only Python")
    metadata.kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return notebook
