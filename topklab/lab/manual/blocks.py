"""Finds the generated blocks of the manual's pages, and fills them.

A block names the function that writes it, and then that function's arguments, if it has any:

    <!-- generated: speed.by_regime h100 -->
    ...
    <!-- end -->

This one is `by_regime("h100")` of `figures/speed.py`. The function returns Markdown text, a `Prose`, `Verdict` or
`Table`, or a list of those.
"""

import importlib
import re
from pathlib import Path

from topklab.core.files import replacing
from topklab.lab.assets import ROOT

_OPENING = "<!-- generated:"
_CLOSING = "<!-- end -->"
_BLOCK = re.compile(rf"^{_OPENING} (?P<call>[^\n]+) -->\n(?P<body>.*?)^{_CLOSING}$", re.MULTILINE | re.DOTALL)


def pages() -> list[Path]:
    return [ROOT / "README.md", ROOT / "data" / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def generate(call: str) -> str:
    """The body of the block that opens with `call`, such as `speed.by_regime h100`."""
    name, *arguments = call.split()
    module, _, function = name.partition(".")
    made = getattr(importlib.import_module(f"topklab.lab.manual.figures.{module}"), function)(*arguments)
    parts = [str(part) for part in (made if isinstance(made, list) else [made])]
    return "\n" + "".join(f"{part}\n\n" for part in parts if part)


def blocks_of(text: str) -> list[tuple[str, str]]:
    """Each block's call, and its present body."""
    found = [(block["call"], block["body"]) for block in _BLOCK.finditer(text)]
    if not len(found) == text.count(_OPENING) == text.count(_CLOSING):
        raise ValueError(f"each `{_OPENING} ... -->` needs one `{_CLOSING}`, and both need a line of their own")
    return found


def filled(text: str) -> str:
    """The text with every block generated anew."""
    blocks_of(text)  # A block that was left open would swallow the prose after it.
    return _BLOCK.sub(lambda block: f"{_OPENING} {block['call']} -->\n{generate(block['call'])}{_CLOSING}", text)


def refresh(page: Path) -> None:
    text = page.read_text("utf-8")
    fresh = filled(text)
    if fresh != text:
        with replacing(page) as draft:
            draft.write_text(fresh, "utf-8")
