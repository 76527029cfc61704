"""Executed notebooks, made by hand."""

import nbformat

from topklab.charts.renderer import VEGA_LITE
from topklab.lab.report.notebooks import Outcome


def markdown_cell(text, *tags):
    return nbformat.v4.new_markdown_cell(text, metadata={"tags": [*tags]})


def output_cell(shown, *tags):
    """A cell that shows a Prose, a Table or a Verdict."""
    if hasattr(shown, "_repr_html_"):
        return _cell_with({"text/html": shown._repr_html_()}, tags)
    return _cell_with({"text/markdown": shown._repr_markdown_()}, tags)


def chart_cell(spec, *tags):
    return _cell_with({VEGA_LITE: spec}, tags)


def _cell_with(data, tags):
    return nbformat.v4.new_code_cell(outputs=[nbformat.v4.new_output("display_data", data)], metadata={"tags": [*tags]})


def outcome_of(name, cells, error=None, settings=""):
    return Outcome(name, nbformat.v4.new_notebook(cells=cells), error, settings)
