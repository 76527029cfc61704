"""Takes an executed notebook apart into what the report shows: its question, answer, lead chart and evidence.

docs/notebooks.md describes the cell tags that mark them.
"""

import copy
import functools
import html
import json
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import nbformat
from bs4 import BeautifulSoup, Tag

from topklab.charts.renderer import VEGA_LITE
from topklab.lab.report.exporter import PageExporter, embed_pictures
from topklab.lab.report.notebooks import Outcome

Cell = nbformat.NotebookNode

_HEADINGS = ["h1", "h2", "h3", "h4"]


@dataclass(frozen=True)
class Link:
    text: str
    anchor: str


@dataclass(frozen=True)
class Section:
    """One study in the report. Only `verdict` and `body` are HTML; the template escapes the rest."""

    outcome: Outcome
    question: str
    answer: str
    lead_chart: str  # a Vega-Lite spec as JSON, or nothing
    verdict: str
    evidence: list[Link]
    contents: list[Link]
    body: str


def section_of(outcome: Outcome, studies: Collection[str]) -> Section:
    """`studies` names all sections of the page, so that a link to one of their notebooks can stay on the page."""
    cells = copy.deepcopy(outcome.notebook.cells)
    if outcome.error:
        cells = [cell for cell in cells if cell.metadata.get("papermill", {}).get("status") == "completed"]
    lead_chart = _first_chart(_tagged(cells, "lead-chart")) or _first_chart(cells)
    # A study that stopped has no conclusion, whatever its cells had printed by then.
    verdict_cells = [] if outcome.error else _tagged(cells, "verdict")
    # The last of these cells has the answer. Earlier ones qualify it, for example with the origin of the samples.
    verdict = _as_html(verdict_cells[-1:] + verdict_cells[:-1])
    body_cells = [cell for cell in cells if cell not in verdict_cells and not _is_bare_verdict_heading(cell)]
    body = _as_html(body_cells)
    for part in (verdict, body):
        embed_pictures(part, Path(outcome.source).expanduser().parent)

    title = body.find("h1")
    question = title.extract().get_text().strip() if title else outcome.name
    _add_anchors([verdict, body], outcome.name, studies)
    contents = _links_to(body.find_all("h2"))
    marked = {heading.get_text() for heading in _as_html(_tagged(body_cells, "evidence")).find_all(_HEADINGS)}
    evidence = _links_to([heading for heading in body.find_all(_HEADINGS) if heading.get_text() in marked])
    return Section(
        outcome, question, _answer_in(verdict), lead_chart, str(verdict), evidence or contents, contents, str(body)
    )


def _tagged(cells: Sequence[Cell], tag: str) -> list[Cell]:
    return [cell for cell in cells if tag in cell.metadata.get("tags", ())]


def _is_bare_verdict_heading(cell: Cell) -> bool:
    """Such a heading would have nothing under it, since the verdict moves to the top of the study."""
    return cell.cell_type == "markdown" and bool(re.fullmatch(r"#+ Verdict", cell.source.strip()))


def _first_chart(cells: Sequence[Cell]) -> str:
    specs = (output.get("data", {}).get(VEGA_LITE) for cell in cells for output in cell.get("outputs", ()))
    return next((json.dumps(spec) for spec in specs if spec), "")


def _answer_in(verdict: BeautifulSoup) -> str:
    """The answers of a `Verdict`, which open their paragraphs in bold. Of anything else, its first paragraph."""
    outputs = verdict.select(".output_subarea") or verdict.select(".text_cell_render")
    if not outputs:
        return ""
    paragraphs = [paragraph for paragraph in outputs[0].find_all("p") if paragraph.contents]
    openings = [paragraph.contents[0] for paragraph in paragraphs]
    bold = [opening for opening in openings if isinstance(opening, Tag) and opening.name == "strong"]
    return " ".join(part.get_text().strip() for part in bold or paragraphs[:1] or outputs[:1])


def _add_anchors(parts: Sequence[BeautifulSoup], study: str, studies: Collection[str]) -> None:
    """Give each heading an anchor, and point the notebook's links at those.

    An anchor starts with the study's name, since several notebooks may have the same heading.
    """
    taken = Counter[str]()
    for part in parts:
        for heading in part.find_all(_HEADINGS):
            anchor = f"{study}-{_slug(heading.get_text())}"
            taken[anchor] += 1
            heading["id"] = anchor if taken[anchor] == 1 else f"{anchor}-{taken[anchor]}"
        for link in part.find_all("a", href=True):
            file, _, heading_id = str(link["href"]).partition("#")
            target = file.removesuffix(".ipynb") if file else study
            if target in studies:
                link["href"] = f"#{target}-{_slug(unquote(heading_id))}" if heading_id else f"#{target}"


def _slug(text: str) -> str:
    return "-".join(re.findall(r"\w+", text.lower()))


def _links_to(headings: Sequence[Tag]) -> list[Link]:
    return [Link(heading.get_text(), str(heading["id"])) for heading in headings]


def _as_html(cells: Sequence[Cell]) -> BeautifulSoup:
    """Text and outputs, and the code of cells tagged `show-code`. A chart is an element that holds its spec."""
    shown = []
    for cell in copy.deepcopy(cells):
        if cell.cell_type == "code" and "show-code" in cell.metadata.get("tags", ()):
            shown.append(nbformat.v4.new_markdown_cell(f"````````\n{cell.source}\n````````"))
        for output in cell.get("outputs", ()):
            if spec := output.get("data", {}).get(VEGA_LITE):
                output.data = {"text/html": f'<div class="chart" data-spec="{html.escape(json.dumps(spec))}"></div>'}
        shown.append(cell)
    exported, _ = _exporter().from_notebook_node(nbformat.v4.new_notebook(cells=shown))
    return BeautifulSoup(exported, "html.parser")


@functools.cache
def _exporter() -> PageExporter:
    return PageExporter()
