"""Executed notebooks as one HTML page that needs no network."""

import copy
import html
import json
from collections.abc import Sequence
from pathlib import Path

import jinja2
import nbformat
import vl_convert
from nbconvert import HTMLExporter

from topklab.charts.renderer import VEGA_LITE
from topklab.core.files import replacing
from topklab.lab.studies import Outcome

_TEMPLATE = Path(__file__).with_name("page.html")


def write_page(outcomes: Sequence[Outcome], path: Path) -> None:
    page = jinja2.Template(_TEMPLATE.read_text("utf-8"), autoescape=True).render(
        studies=[(outcome, _body(outcome.notebook)) for outcome in outcomes],
        vega=vl_convert.javascript_bundle(),  # type: ignore[call-arg]
    )
    with replacing(path) as draft:
        draft.write_text(page, "utf-8")


def _body(notebook: nbformat.NotebookNode) -> str:
    """Text and outputs without the code, up to a failing cell. A chart becomes an element that holds its spec."""
    notebook = copy.deepcopy(notebook)
    if any(cell.metadata.get("papermill", {}).get("exception") for cell in notebook.cells):
        reached = [cell for cell in notebook.cells if cell.metadata.get("papermill", {}).get("status") == "completed"]
        notebook.cells = reached
    for cell in notebook.cells:
        for output in cell.get("outputs", ()):
            if spec := output.get("data", {}).get(VEGA_LITE):
                output.data = {"text/html": f'<div class="chart" data-spec="{html.escape(json.dumps(spec))}"></div>'}
    exporter = HTMLExporter(
        template_name="basic", exclude_input=True, exclude_output_prompt=True, exclude_anchor_links=True
    )
    return exporter.from_notebook_node(notebook)[0]
