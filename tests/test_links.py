"""Every link in the manual and the notebooks leads to a file, and to a heading if it names one."""

import json
import re
from collections import Counter

import pytest

from topklab.lab.assets import NOTEBOOKS, ROOT
from topklab.lab.manual import blocks

FENCED = re.compile(r"^```.*?^```$", re.M | re.S)
LINK = re.compile(r"\]\((?![a-z]+:)([^)\s]+)\)")
SOURCES = [*blocks.pages(), *sorted(NOTEBOOKS.glob("[!.]*.ipynb"))]


def prose_of(path):
    text = path.read_text("utf-8")
    if path.suffix == ".ipynb":
        text = "\n".join(
            "".join(cell["source"]) for cell in json.loads(text)["cells"] if cell["cell_type"] == "markdown"
        )
    return FENCED.sub("", text)


def anchors_of(path):
    """As GitHub makes them. It numbers a heading that repeats."""
    seen = Counter()
    for heading in re.findall(r"^#+ (.+)$", prose_of(path), re.M):
        anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
        seen[anchor] += 1


def links_of(source):
    """Each link with its file and its anchor."""
    for link in LINK.findall(re.sub(r"`[^`\n]*`", "", prose_of(source))):
        file, _, anchor = link.partition("#")
        yield link, (source.parent / file).resolve() if file else source, anchor


def broken_links(source):
    return [
        link
        for link, target, anchor in links_of(source)
        # Jupyter and the report make a notebook's anchors by rules of their own.
        if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors_of(target))
    ]


@pytest.mark.parametrize("source", SOURCES, ids=lambda path: str(path.relative_to(ROOT)))
def test_links_resolve(source):
    assert broken_links(source) == []


def test_a_missing_file_and_a_missing_heading_are_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# The `top.k`\n\n[a](#the-topk) [`b`](gone.md) [c](page.md#gone) [d](https://example.com/#gone)\n")
    assert broken_links(page) == ["gone.md", "page.md#gone"]


def test_the_readme_links_to_every_page():
    readme, *others = (page.resolve() for page in blocks.pages())
    assert set(others) <= {target for _, target, _ in links_of(readme)}
