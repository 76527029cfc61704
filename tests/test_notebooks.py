"""Every notebook runs at its small parameters, and the report made of them works in a browser."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

pytest.importorskip("vl_convert", reason="needs the `report` extra")

import nbformat
from filelock import FileLock

from topklab.lab.report import notebooks as studies
from topklab.lab.report import page

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)

# Once the charts are drawn, it drags the first slider to its other end and notes what became of that chart.
READER = """<script>
const errors = [];
addEventListener("error", event => errors.push(event.message));
addEventListener("unhandledrejection", event => errors.push(String(event.reason)));
const pause = () => new Promise(resume => setTimeout(resume, 2000));
(async () => {
  await pause();
  const slider = document.querySelector(".chart input[type=range]");
  const picture = () => slider.closest(".chart").querySelector("svg").innerHTML;
  const before = picture();
  slider.value = slider.value === slider.max ? slider.min : slider.max;
  slider.dispatchEvent(new Event("input", { bubbles: true }));
  await pause();
  const seen = {
    errors,
    redrawn: picture() !== before,
    blank: [...document.querySelectorAll(".chart")].filter(chart => !chart.querySelector("svg .role-mark")).length,
    fetched: performance.getEntriesByType("resource").map(entry => entry.name),
  };
  document.documentElement.innerHTML = "<pre></pre>";
  document.querySelector("pre").textContent = JSON.stringify(seen);
})();
</script>"""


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


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on PATH")
def test_in_a_browser_the_report_draws_offline_and_a_slider_moves_its_chart(executed, tmp_path):
    page.write_page([executed("anatomy")], path := tmp_path / "index.html")
    path.write_text(path.read_text("utf-8").replace("</head>", f"{READER}</head>", 1), "utf-8")
    # Chromium's sandbox cannot start as root, as in a container.
    options = ["--headless", "--no-sandbox", "--disable-gpu", f"--user-data-dir={tmp_path / 'profile'}"]
    offline = ["--disable-background-networking", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"]
    command = [CHROMIUM, *options, *offline, "--virtual-time-budget=10000", "--dump-dom", path.as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=180, check=True).stdout
    seen = re.search(r"<body><pre>(.*)</pre></body>", shown)
    assert seen, "the page has no drawn chart with a slider"
    assert json.loads(html.unescape(seen[1])) == {"errors": [], "redrawn": True, "blank": 0, "fetched": []}
