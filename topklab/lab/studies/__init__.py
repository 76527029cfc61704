"""The studies, one package each."""

from typing import Any

from topklab import aliases


def __getattr__(name: str) -> Any:
    return aliases.renamed(__name__, name)
