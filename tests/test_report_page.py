"""What the report's page takes from a notebook, and what a report that is stopped leaves behind."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

pytest.importorskip("vl_convert", reason="needs the `report` extra")

import nbformat
from bs4 import BeautifulSoup

from tests.report_support import chart_cell, markdown_cell, outcome_of, output_cell
from topklab.lab.display import Prose, Table, Verdict
from topklab.lab.report.page import write_page

MARKUP = '</script><b id="x">**{0}**|\\ "&amp;'


def page_of(tmp_path, *outcomes):
    write_page(outcomes, tmp_path / "index.html")
    page = BeautifulSoup((tmp_path / "index.html").read_text("utf-8"), "html.parser")
    assert "vegaEmbed" in page.script.text
    for script in page("script"):
        script.decompose()
    return page


def texts(page, selector):
    return [" ".join(element.text.split()) for element in page.select(selector)]


def lead_chart(page):
    return json.loads(page.select_one(".card .chart")["data-spec"])


def study(marked):
    return [
        markdown_cell("# How `fast`?\n\nSee [the method](#How-was-it-measured?) and [the other](other.ipynb)."),
        markdown_cell("## Where does it lose?", *["evidence"] * marked),
        chart_cell({"description": "first"}),
        markdown_cell("## How was it measured?"),
        chart_cell({"description": "second"}, *["lead-chart"] * marked),
        output_cell(Prose("A recorded run."), "verdict"),
        markdown_cell("## Verdict"),
        output_cell(Verdict("It is fast.", "These are the grounds."), "verdict"),
    ]


def test_the_card_has_the_question_the_answer_and_the_marked_chart(tmp_path):
    page = page_of(tmp_path, outcome_of("speed", study(marked=True)))
    assert texts(page, ".card") == ["How fast? It is fast."]
    assert lead_chart(page) == {"description": "second"}
    assert texts(page, ".evidence a") == ["Where does it lose?"]


def test_a_notebook_without_marks_gives_its_first_chart_and_all_its_headings(tmp_path):
    page = page_of(tmp_path, outcome_of("speed", study(marked=False)))
    assert lead_chart(page) == {"description": "first"}
    assert texts(page, ".evidence a") == ["Where does it lose?", "How was it measured?"]


def test_a_study_starts_with_its_verdict_wherever_the_notebook_has_it(tmp_path):
    (text,) = texts(page_of(tmp_path, outcome_of("speed", study(marked=True))), ".study")
    assert text.startswith("How fast? speed.ipynb It is fast. These are the grounds. A recorded run. The evidence:")
    assert text.endswith("How was it measured?")


@pytest.mark.parametrize(
    ("shown", "answer"),
    [
        (Verdict.of_answers(("Yes.", "Because."), ("No.", "Since.")), "Yes. No."),
        (Prose("The first paragraph.", "The second."), "The first paragraph."),
    ],
)
def test_the_card_leaves_out_the_grounds(shown, answer, tmp_path):
    assert texts(page_of(tmp_path, outcome_of("a", [output_cell(shown, "verdict")])), ".answer") == [answer]


def test_every_link_has_one_target_on_the_page(tmp_path):
    page = page_of(tmp_path, outcome_of("speed", study(marked=True)), outcome_of("other", study(marked=False)))
    anchors = [element["id"] for element in page.select("header[id], section[id], h1[id], h2[id]")]
    assert {anchors.count(link["href"].removeprefix("#")) for link in page("a")} == {1}
    assert [link["href"] for link in page("a", string="the method")] == [
        "#speed-how-was-it-measured",
        "#other-how-was-it-measured",
    ]


def test_a_users_text_stays_text_and_the_page_loads_nothing(tmp_path):
    cells = [
        output_cell(Table(["name"], [[MARKUP]])),
        chart_cell({"description": MARKUP}),
        output_cell(Verdict(MARKUP, MARKUP), "verdict"),
    ]
    page = page_of(tmp_path, outcome_of("speed", cells, settings=MARKUP), outcome_of("other", [], error=MARKUP))
    assert not page.select("#x")
    assert texts(page, ".answer, td") == [MARKUP, MARKUP] and texts(page, ".verdict p") == [MARKUP, MARKUP]
    assert all(text.endswith(MARKUP) for text in texts(page, ".card .settings, .failure"))
    assert lead_chart(page) == {"description": MARKUP}
    assert not re.search(r'(src|href)="(?!data:|#)|url\(|@import', str(page))


REPORT_OF_A_FOLDER = """
import pathlib, signal
from topklab.cli import app
from topklab.lab.report import notebooks
signal.signal(signal.SIGINT, signal.default_int_handler)  # a test run in the background inherits an ignored SIGINT
notebooks.NOTEBOOKS = pathlib.Path("notebooks")
app(["report", "--no-html", "--out", "out"])
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_a_report_that_is_stopped_leaves_no_draft(number, tmp_path):
    cells = [
        nbformat.v4.new_code_cell("seed = 0", metadata={"tags": ["parameters"]}),
        nbformat.v4.new_code_cell("open('started', 'w').close(); __import__('time').sleep(100)"),
    ]
    metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    (tmp_path / "notebooks").mkdir()
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / f".{'0f' * 16}.index.html").write_text("an earlier run was killed while it wrote this")
    (users_own := tmp_path / "out" / ".notes.ipynb").touch()
    for name in ("slow", "slower"):
        nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=metadata), tmp_path / f"notebooks/{name}.ipynb")
    # The kernel's sockets go into the temporary folder, and tmp_path may be too long for a socket's name.
    with tempfile.TemporaryDirectory() as temporary:
        command = [sys.executable, "-c", REPORT_OF_A_FOLDER]
        with subprocess.Popen(command, cwd=tmp_path, env=os.environ | {"TMPDIR": temporary}) as report:
            while not (tmp_path / "started").exists():
                assert report.poll() is None
                time.sleep(0.1)
            report.send_signal(number)
            assert report.wait(timeout=60) == (-number if number == signal.SIGKILL else 128 + number)
        assert list((tmp_path / "out").iterdir()) == [users_own]
        if number != signal.SIGKILL:
            assert not list(Path(temporary).iterdir())
