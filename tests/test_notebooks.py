"""Every notebook runs at its small parameters, and reaches a verdict."""

import os

import pytest

pytest.importorskip("vl_convert", reason="needs the `report` extra")

import nbformat
from filelock import FileLock

from topklab.lab.report import notebooks as studies


@pytest.fixture
def executed(tmp_path_factory, monkeypatch):
    """Runs a study once per test session, whichever of its processes asks first."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "notebooks"
    folder.mkdir(exist_ok=True)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")

    def outcome(name):
        (study,) = studies.select([name])
        with FileLock(f"{name}.lock"):
            if not (path := folder / study.path.name).exists():
                studies.execute(study, study.small(), path, show_progress=False)
        notebook = nbformat.read(path, as_version=4)
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
        errors = [f"{output.ename}: {output.evalue}" for output in outputs if output.output_type == "error"]
        return studies.Outcome(name, notebook, errors[0] if errors else None)

    return outcome


@pytest.mark.parametrize("study", studies.select([]), ids=lambda study: study.name)
def test_a_notebook_runs_and_reaches_a_verdict(study, executed):
    assert study.small().keys() <= study.defaults().keys()
    outcome = executed(study.name)
    assert outcome.error is None
    verdicts = [cell for cell in outcome.notebook.cells if "verdict" in cell.metadata.get("tags", ())]
    assert verdicts and all(cell.outputs[-1].data.keys() & {"text/markdown", "text/html"} for cell in verdicts)


def test_own_survives_a_kernel_that_writes_out_of_bounds(tmp_path, monkeypatch):
    """The kernel's cell also runs first, before the cell that turns Triton's interpreter on."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    (study,) = studies.select(["own"])
    notebook = nbformat.read(study.path, as_version=4)
    kernel = next(cell for cell in notebook.cells if cell.id == "kernel")
    kernel.source = kernel.source.replace("slot < k", "slot <= k")
    notebook.cells.insert(0, nbformat.v4.new_code_cell(kernel.source))
    nbformat.write(notebook, edited := tmp_path / "edited.ipynb")

    outcome = studies.execute(studies.Study("own", edited), study.small(), tmp_path / "own.ipynb", show_progress=False)
    shown = {cell.id: cell.outputs[-1].data["text/plain"] for cell in outcome.notebook.cells if cell.get("outputs")}
    assert outcome.error is None
    assert shown["check"].startswith("FAILED") and "out_of_bounds" in shown["check"] and "x[0]" in shown["check"]
    assert shown["register"] == shown["time"] and shown["time"].startswith("mine is not run here")
