"""Computed prose and tables that show in a notebook, a terminal or a Markdown page. Markup in them is escaped."""

import html
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

# For a <pre> element. JupyterLab would otherwise break a long line anywhere, even between the digits of a number.
UNBROKEN_LINES = "white-space:pre;overflow-x:auto;margin-inline:0"


class Prose:
    """Paragraphs of computed text. Empty ones are dropped."""

    def __init__(self, *paragraphs: str) -> None:
        self.paragraphs = [paragraph for paragraph in paragraphs if paragraph]

    def __repr__(self) -> str:
        return "\n\n".join(self.paragraphs)

    def _repr_html_(self) -> str:
        text = "".join(f"<p>{html.escape(paragraph)}</p>" for paragraph in self.paragraphs)
        return f'<div class="computed">{text}</div>'


class Verdict:
    """A notebook's conclusion: the answer in bold, then paragraphs with its grounds. Empty paragraphs are dropped."""

    def __init__(self, answer: str = "", *grounds: str) -> None:
        texts = [text for text in (answer, *grounds) if text]
        # Each paragraph has a bold part and a plain part, of which one may be empty.
        self._parts = [(text, "") for text in texts[:1]] + [("", text) for text in texts[1:]]

    @classmethod
    def of_answers(cls, *answers: tuple[str, str]) -> "Verdict":
        """For a study with several questions: a paragraph for each pair of an answer and its grounds."""
        verdict = cls()
        verdict._parts = list(answers)
        return verdict

    @property
    def paragraphs(self) -> list[str]:
        return [f"{bold} {plain}".strip() for bold, plain in self._parts]

    def __repr__(self) -> str:
        return "\n\n".join(self.paragraphs)

    def _repr_markdown_(self) -> str:
        paragraphs = []
        for bold, plain in self._parts:
            opening = f"**{_as_markdown(bold)}**" if bold else ""
            paragraphs.append(f"{opening} {_as_markdown(plain)}".strip())
        return "\n\n".join(paragraphs)


def _as_markdown(text: str) -> str:
    """The text on one line, with nothing in it that Markdown, HTML or MathJax would interpret."""
    return re.sub(r"([\\`*_\[\]<>&$|~#])", r"\\\1", " ".join(text.split()))


class Table:
    """A table that shows as HTML in a notebook, and as Markdown elsewhere. Without rows it shows nothing."""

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


class Source:
    """CUDA C++ files by name. A notebook shows them as Markdown, so that their colours follow its theme."""

    def __init__(self, files: Mapping[str, str]) -> None:
        self.files = dict(files)

    def __repr__(self) -> str:
        return "\n\n".join(f"// {name}\n{text.rstrip()}" for name, text in self.files.items())

    def _repr_markdown_(self) -> str:
        blocks = []
        for name, text in self.files.items():
            fence = "```" + max(re.findall("`+", text), key=len, default="")  # No run in the text can close it.
            blocks.append(f"**{_as_markdown(name)}**\n\n{fence}cpp\n{text.rstrip()}\n{fence}")
        return "\n\n".join(blocks)


def listed(items: Iterable[object], empty: str = "none") -> str:
    """The distinct items, as "a, b and c"."""
    *most, last = [*map(str, dict.fromkeys(items))] or [empty]
    return f"{', '.join(most)} and {last}" if most else last
