"""Bring the committed notebooks, or the named ones, and the docs' generated blocks up to date with data/."""

import base64
import tempfile
from pathlib import Path
from typing import Annotated

import nbformat
import typer
import vl_convert

from topklab.charts.renderer import VEGA_LITE
from topklab.core.files import replacing
from topklab.lab.manual import blocks
from topklab.lab.report import notebooks

RECORDING = "h100"


def refresh_notebook(study: notebooks.Study) -> None:
    recorded = {"run": RECORDING} if study.defaults().get("run") == "auto" else {}
    with tempfile.TemporaryDirectory() as scratch:
        outcome = notebooks.execute(study, recorded, Path(scratch) / study.path.name)
    if outcome.error:
        raise SystemExit(f"{study.name}: {outcome.error}")
    # Only the outputs are taken over, so no timing metadata and no injected cell reaches the file.
    notebook = nbformat.read(study.path, as_version=4)
    executed = {cell.id: cell for cell in outcome.notebook.cells}
    for number, cell in enumerate((cell for cell in notebook.cells if cell.cell_type == "code"), 1):
        cell.metadata = {"tags": cell.metadata.tags} if cell.metadata.get("tags") else {}
        cell.outputs, cell.execution_count = executed[cell.id].outputs, number
        for output in cell.outputs:
            if "execution_count" in output:
                output.execution_count = number
            if spec := output.get("data", {}).get(VEGA_LITE):  # for viewers that draw no Vega-Lite, such as GitHub's
                output.data["image/png"] = base64.b64encode(vl_convert.vegalite_to_png(spec)).decode()
    with replacing(study.path) as draft:
        nbformat.write(notebook, draft)


def main(
    names: Annotated[list[str] | None, typer.Argument(help="The notebooks to run. By default, all.")] = None,
    docs: Annotated[bool, typer.Option("--docs", help="Run no notebook, and refresh only the docs.")] = False,
) -> None:
    for study in [] if docs else notebooks.select(names or []):
        refresh_notebook(study)
    for page in blocks.pages():
        blocks.refresh(page)


if __name__ == "__main__":
    typer.run(main)
