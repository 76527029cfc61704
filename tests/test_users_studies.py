"""A user's own notebooks in `topklab report`, and the copies that `topklab lab` makes."""

import json
import os
import sys
from pathlib import Path

import pytest

pytest.importorskip("vl_convert", reason="needs the `report` extra")

import nbformat
from bs4 import BeautifulSoup
from nbformat.v4 import new_code_cell, new_markdown_cell, new_raw_cell
from typer.testing import CliRunner

from topklab.cli import app
from topklab.lab.assets import NOTEBOOKS
from topklab.lab.report import notebooks
from topklab.lab.report.grid import read_grid

MARKUP = "</script><b id='x'>{0} é"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def topklab(*words):
    return CliRunner().invoke(app, list(words))


def tagged(source, tag, make=new_code_cell):
    return make(source, metadata={"tags": [tag]})


def save(path, *cells, **metadata):
    (path := Path(path)).parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(nbformat.v4.new_notebook(cells=list(cells), metadata=metadata), path)
    return path


def texts(page, selector):
    return [" ".join(element.text.split()) for element in page.select(selector)]


def test_users_notebooks_share_a_report():
    first = save(
        "my studies/a {b} <i>.ipynb",
        new_markdown_cell("# Is Row<T> fast?\n\nAn open <script> or <style> tag.\n\n![plot](plot.svg)"),
        new_markdown_cell("![lost](attachment:lost.png)"),
        new_raw_cell("<script>raw"),
        new_code_cell("import beside"),
        tagged("%env A=1\nshape = (1, 2)\nword = ''\nsave_to = 'mine.csv'", "parameters"),
        tagged("print(beside.NAME, shape, word, save_to)", "verdict"),
        kernelspec={"name": "conda-env-ml-py", "display_name": "ml", "language": "python"},
    )
    (first.parent / "beside.py").write_text("NAME = 'neighbour'")
    (first.parent / "plot.svg").write_text("<svg/>")
    save("old/plain.ipynb", new_code_cell("print('before')"), new_code_cell("1 / 0"), new_code_cell("print('after')"))
    save("new/plain.ipynb", new_markdown_cell("Nothing is tagged."))
    save("typed.ipynb", tagged("## Verdict\n\nIt *is* fast.", "verdict", new_markdown_cell))
    before = first.read_bytes()

    paths = (str(first), "old/plain.ipynb", "new/plain.ipynb", "typed.ipynb")
    result = topklab("report", *paths, "-p", "shape", "3, 4", "-p", "word", MARKUP)

    assert result.exit_code == 1 and first.read_bytes() == before
    assert "old-plain stopped. ZeroDivisionError: division by zero (in cell [2] of old-plain.ipynb)" in result.output
    assert "new-plain has no cell with the tag `verdict`" in result.output
    page = BeautifulSoup(Path("report/index.html").read_text("utf-8"), "html.parser")
    assert [section["id"] for section in page("section")] == ["a-b-i", "old-plain", "new-plain", "typed"]
    assert texts(page, ".card h2")[0] == "Is Row<T> fast?"
    assert texts(page, ".answer") == [f"neighbour (3, 4) {MARKUP} mine.csv", "It is fast."]
    assert not page.select("section script, section style, section i, #x")
    assert page.select_one("#a-b-i img")["src"].startswith("data:image/svg+xml")
    assert texts(page, "#a-b-i .settings")[0].startswith(str(first))
    assert texts(page, "#old-plain .output_subarea") == ["before"]


def test_every_study_and_every_run_of_a_grid_gets_a_name_of_its_own():
    for path in ("work/speed.ipynb", "a/work/Speed.ipynb", "work/index.ipynb", "work/my.ipynb", "work/my-1.ipynb"):
        save(path, tagged("k = 1", "parameters"))
    Path("work/grid.yaml").write_text("my.ipynb: {k: [2, 3]}\nwork-index: {k: 4}")
    words = ["work/speed.ipynb", "speed", "a/work/Speed.ipynb", "work/index.ipynb", "work/my.ipynb", "./work/my.ipynb"]
    jobs = notebooks.jobs([*words, "work/my-1.ipynb"], {}, read_grid(Path("work/grid.yaml")))
    assert [(job.name, job.parameters.get("k")) for job in jobs] == [
        *(("work-speed", None), ("speed", None), ("work-Speed_2", None), ("work-index", 4)),
        *(("my-1_2", 2), ("my-2", 3), ("my-1", None)),
    ]
    assert notebooks.select(["all", "work/my.ipynb"])[:-1] == notebooks.select([])


@pytest.mark.parametrize(
    ("assignment", "text", "value"),
    [
        ("a: int = 1 << 20", "5", 5),
        ("b, a = 1, 0.5", "2", 2.0),
        ("a = [1]", "1, 2", [1, 2]),
        ("a = {}", "{'b': (1,)}", {"b": (1,)}),
        ("a = None", "7", 7),
        ("a = Path('x')", "my file.pt", "my file.pt"),
        ("import os\n!echo\na = False", "True", True),
    ],
)
def test_a_value_is_read_like_its_default(assignment, text, value):
    save("my.ipynb", tagged(assignment, "parameters"))
    (job,) = notebooks.jobs(["my.ipynb"], {"a": text}, {})
    assert repr(job.parameters) == repr({"a": value})


def without_ids(stored):
    return stored | {"cells": [{key: cell[key] for key in cell.keys() - {"id"}} for cell in stored["cells"]]}


@pytest.mark.parametrize(
    "saved",
    [
        lambda stored: json.dumps(stored, indent=1).replace("\n", "\r\n").encode("utf-8-sig"),
        lambda stored: json.dumps(stored, ensure_ascii=False).encode("utf-16"),
        lambda stored: json.dumps(without_ids(stored)).encode(),
        lambda stored: json.dumps(without_ids(stored) | {"nbformat_minor": 0}).encode(),
        lambda stored: json.dumps(stored | {"nbformat_minor": 2}).encode(),
        lambda stored: json.dumps(stored | {"cells": stored["cells"] * 2}).encode(),
        lambda stored: json.dumps(stored | {"metadata": {"kernelspec": {"name": "python3"}}}).encode(),
        lambda stored: nbformat.writes(nbformat.reads(json.dumps(stored), 4), 3).encode(),
    ],
    ids=["windows", "utf-16", "no ids", "colab", "ids in an old format", "merged", "bare kernel", "format 3"],
)
def test_a_notebook_as_people_save_it_has_the_same_parameters(saved):
    path = save("My.IPYNB", tagged("word = 'é'\r\nk = 8", "parameters"))
    path.write_bytes(saved(json.loads(path.read_bytes())))
    assert notebooks.select([path.name])[0].defaults() == {"word": "é", "k": 8}


@pytest.mark.parametrize(
    ("make", "words", "message"),
    [
        (lambda: None, "my.ipynb", "there is no notebook"),
        (lambda: save("my.ipynb"), "my", "give its path, such as my.ipynb"),
        (lambda: save("work/my.ipynb"), "work/", "is a folder"),
        (lambda: Path("my.ipynb").touch(), "my.ipynb", "my.ipynb is not a notebook, or is damaged"),
        (lambda: Path("my.ipynb").write_text("[]"), "my.ipynb", "my.ipynb is not a notebook, or is damaged"),
        (lambda: save("my.ipynb", language_info={"name": "julia"}), "my.ipynb", "in julia"),
        (lambda: save("my.ipynb", new_code_cell("k = 1")), "my.ipynb -p k 2", "give it the tag `parameters`"),
        (lambda: save("my.ipynb", tagged("k = 1\nn =", "parameters")), "my.ipynb", "line 2 of the parameters cell"),
        (lambda: save("my.ipynb", tagged("ks = [1]", "parameters")), "my.ipynb -p ks 2", "takes a value like [1]"),
        (lambda: save("my.ipynb"), "my.ipynb --out .", "would overwrite"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(make, words, message):
    make()
    result = topklab("report", *words.split())
    assert result.exit_code == 2 and message in result.output
    assert not Path("report").exists()


def test_lab_copies_the_notebooks_overwrites_none_and_opens_the_tour(tmp_path, monkeypatch):
    started = []
    monkeypatch.setattr(os, "execv", lambda program, command: started.append(command))
    monkeypatch.setitem(sys.modules, "jupyterlab", None)
    folder = tmp_path / "my lab"
    edited = save(folder / "tour.ipynb").read_bytes()

    result = topklab("lab", "my lab")
    assert result.exit_code == 2 and "[workbench]" in result.output and "left as they are: tour.ipynb" in result.output
    assert {path.name for path in folder.iterdir()} == {path.name for path in NOTEBOOKS.glob("*.ipynb")}
    assert (folder / "own.ipynb").read_bytes() == (NOTEBOOKS / "own.ipynb").read_bytes()

    monkeypatch.setitem(sys.modules, "jupyterlab", os)
    assert topklab("lab", "my lab", "--no-open").exit_code == 0 and not started
    assert topklab("lab", "my lab", "--port", "9000").exit_code == 0
    options = [f"--notebook-dir={folder}", "--LabApp.default_url=/lab/tree/tour.ipynb", "--port", "9000"]
    assert started == [[sys.executable, "-m", "jupyterlab", *options]]
    assert (folder / "tour.ipynb").read_bytes() == edited
