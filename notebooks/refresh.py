"""Bring the committed notebooks, or the named ones, and the docs' figures up to date with the recorded runs."""

import base64
import re
import sys
import tempfile
from pathlib import Path

import nbformat
import vl_convert

from topklab.charts.renderer import VEGA_LITE
from topklab.core.files import replacing
from topklab.lab.assets import ROOT
from topklab.lab.bench import sources
from topklab.lab.bench.runs import Run
from topklab.lab.report import notebooks
from topklab.lab.studies.shapes import Shapes
from topklab.lab.studies.speed import Speed

RECORDING = "h100"
PAGE = ROOT / "docs" / "measuring.md"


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


def refresh_figures() -> None:
    parts: list[object] = []
    sweeps = sources.recordings("shapes")
    for name in sources.recordings("speed"):
        source = sources.obtain("speed", name)
        speed = Speed(source.run)
        parts += [f"### {name.upper()}", source.provenance, speed.verdict(), speed.by_regime()]
        if name == RECORDING:
            parts += [speed.by_distribution(), speed.losses(past_noise=True), speed.times()]
        if name in sweeps:
            parts.append(Shapes(Run.load(sweeps[name])).verdict())
    figures = "\n\n".join(filter(None, map(str, parts)))
    between_marks = r"(?s)(?<=<!-- figures -->\n).*(?=<!-- end of figures -->)"
    with replacing(PAGE) as draft:
        draft.write_text(re.sub(between_marks, lambda _: f"\n{figures}\n\n", PAGE.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    for study in notebooks.select(sys.argv[1:]):
        refresh_notebook(study)
    refresh_figures()
