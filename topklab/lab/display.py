"""Computed prose and tables that show in a notebook, a terminal or a Markdown page. Their text stays text."""

import html
import re
from collections.abc import Iterable, Sequence
from typing import Any


class Prose:
    """Paragraphs; empty ones are dropped."""

    def __init__(self, *paragraphs: str) -> None:
        self.paragraphs = [paragraph for paragraph in paragraphs if paragraph]

    def __repr__(self) -> str:
        return "\n\n".join(self.paragraphs)

    def _repr_html_(self) -> str:
        text = "".join(f"<p>{html.escape(paragraph)}</p>" for paragraph in self.paragraphs)
        return f'<div class="computed">{text}</div>'


class Table:
    """Its repr is Markdown. Without rows it shows nothing."""

    def __init__(self, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        self.header = list(header)
        self.rows = [[" ".join(str(cell).split()) for cell in row] for row in rows]

    def __repr__(self) -> str:
        if not self.rows:
            return ""
        cells = [[re.sub(r"([|<\\])", r"\\\1", cell) for cell in row] for row in (self.header, *self.rows)]
        widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
        cells.insert(1, ["-" * width for width in widths])
        return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)

    def _repr_html_(self) -> str:
        def line(tag: str, row: list[str]) -> str:
            return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in row)}</tr>"

        body = "".join(line("td", row) for row in self.rows)
        return f"<table><thead>{line('th', self.header)}</thead><tbody>{body}</tbody></table>" if body else ""


def listed(items: Iterable[object], empty: str = "none") -> str:
    """The distinct items, as "a, b and c"."""
    *most, last = [*map(str, dict.fromkeys(items))] or [empty]
    return f"{', '.join(most)} and {last}" if most else last
