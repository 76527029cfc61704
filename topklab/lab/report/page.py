"""Executed notebooks as one HTML page that needs no network."""

import copy
import functools
import html
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import nbformat
import vl_convert
from nbconvert import HTMLExporter

from topklab.charts.renderer import VEGA_LITE
from topklab.core.files import replacing
from topklab.lab.report.notebooks import Outcome

_TEMPLATE = Path(__file__).with_name("page.html")


def write_page(outcomes: Sequence[Outcome], path: Path) -> None:
    page = jinja2.Template(_TEMPLATE.read_text("utf-8"), autoescape=True).render(
        studies=[_section(outcome) for outcome in outcomes],
        vega=vl_convert.javascript_bundle(),  # type: ignore[call-arg]
    )
    with replacing(path) as draft:
        draft.write_text(page, "utf-8")


def _section(outcome: Outcome) -> dict[str, Any]:
    cells = copy.deepcopy(outcome.notebook.cells)
    prose = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    heading = re.search(r"^# (.+)", prose, re.MULTILINE)
    if outcome.error:
        cells = [cell for cell in cells if cell.metadata.get("papermill", {}).get("status") == "completed"]
    for cell in cells:
        for output in cell.get("outputs", ()):
            if spec := output.get("data", {}).get(VEGA_LITE):
                output.data = {"text/html": f'<div class="chart" data-spec="{html.escape(json.dumps(spec))}"></div>'}
    verdicts = [cell for cell in cells if "verdict" in cell.metadata.get("tags", ()) and not outcome.error]
    return vars(outcome) | {
        "title": heading[1].replace("`", "") if heading else outcome.name,
        "verdict": _as_html(verdicts),
        "body": _as_html(cells),
    }


def _as_html(cells: list[nbformat.NotebookNode]) -> str:
    """Text and outputs, and the code of cells tagged `show-code`. A chart is an element that holds its spec."""
    shown = []
    for cell in cells:
        if cell.cell_type == "code" and "show-code" in cell.metadata.get("tags", ()):
            shown.append(nbformat.v4.new_markdown_cell(f"````````\n{cell.source}\n````````"))
        shown.append(cell)
    return _exporter().from_notebook_node(nbformat.v4.new_notebook(cells=shown))[0]


@functools.cache
def _exporter() -> HTMLExporter:
    return HTMLExporter(
        template_name="basic", exclude_input=True, exclude_output_prompt=True, exclude_anchor_links=True
    )
