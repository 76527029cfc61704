"""The studies, one package each. A package's `__all__` is public, and its modules have the same roles in all of them.

- `cases.py` says what is measured or examined.
- `recording.py` gets the data, from this machine's GPU or from a recording.
- `findings.py` turns the data into sentences and tables. It never measures.
"""

from typing import Any

from topklab import aliases


def __getattr__(name: str) -> Any:
    """In earlier releases this was the module that ran the notebooks, and its names still work."""
    return aliases.renamed(__name__, name)
