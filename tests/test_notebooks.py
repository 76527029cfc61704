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
