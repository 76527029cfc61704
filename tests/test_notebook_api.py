"""The notebooks use only the public modules that docs/notebooks.md describes."""

import ast
import importlib
import inspect
import json
import pkgutil
import subprocess
import sys

import pytest

pytest.importorskip("altair", reason="needs the `report` extra")

from topklab.lab import studies
from topklab.lab.assets import NOTEBOOKS, ROOT

CHARTS = (
    "renderer",
    "theme",
    "medians",
    "speed",
    "speed_sets",
    "datacenter",
    "cascade",
    "landscape",
    "ladder",
    "phases",
    "heuristics",
    "soundness",
    "originals",
    "sampling",
)
PUBLIC = [
    "topklab.lab.notebook",
    *(f"topklab.lab.studies.{module.name}" for module in pkgutil.iter_modules(studies.__path__) if module.ispkg),
    *(f"topklab.charts.{name}" for name in CHARTS),
]


def paths_used(source):
    """The full dotted path of everything in topklab that the code imports, or reaches through an imported name."""
    nodes = list(ast.walk(ast.parse(source)))
    imported, paths = {}, []
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                path = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
                imported[alias.asname or alias.name] = path
                paths.append(path)
    inner = {node.value for node in nodes if isinstance(node, ast.Attribute)}
    for node in nodes:
        if isinstance(node, ast.Attribute) and node not in inner:
            first, _, rest = ast.unparse(node).partition(".")
            if first in imported:
                paths.append(f"{imported[first]}.{rest.partition('(')[0]}")
    return {path for path in paths if path.split(".")[0] == "topklab"}


def is_public(path):
    for module in PUBLIC:
        if path.startswith(f"{module}."):
            return path.removeprefix(f"{module}.").split(".")[0] in importlib.import_module(module).__all__
    return path in ("topklab", *PUBLIC) or path.split(".")[1] in dir(importlib.import_module("topklab"))


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("[!.]*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_uses_only_public_names(path):
    cells = json.loads(path.read_text("utf-8"))["cells"]
    used = paths_used("\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"))
    assert used and [name for name in used if not is_public(name)] == []


@pytest.mark.parametrize(
    "source",
    [
        "from topklab.lab.bench import timing",
        "from topklab.lab.studies.speed import findings",
        "from topklab.lab.studies import speed as s; s.findings.Speed(run).verdict()",
        "import topklab; topklab.lab.assets.LOGITS",
        "import topklab.kernels.variant",
    ],
)
def test_an_internal_name_is_noticed(source):
    assert not all(map(is_public, paths_used(source)))


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_module_is_documented(name):
    module, page = importlib.import_module(name), (ROOT / "docs" / "notebooks.md").read_text("utf-8")
    assert module.__doc__ and f"{name.rpartition('.')[2]}`" in page
    public = [getattr(module, each) for each in module.__all__]
    assert [each for each in public if (inspect.isfunction(each) or inspect.isclass(each)) and not each.__doc__] == []


def test_importing_topklab_loads_nothing_of_the_lab():
    code = "import sys, topklab; print([m for m in sys.modules if m.startswith(('topklab.lab', 'topklab.charts'))])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
