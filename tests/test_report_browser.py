"""The report in Chromium: nothing is clipped or unreadable, in a narrow or a wide window and in either theme."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

pytest.importorskip("vl_convert", reason="needs the `report` extra")

import altair as alt
import nbformat
import pandas as pd

from tests.report_support import chart_cell, outcome_of, output_cell
from topklab.charts.theme import themed
from topklab.lab.display import Table
from topklab.lab.report import notebooks
from topklab.lab.report.page import write_page

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
READER = Path(__file__).with_name("report_reader.js")
WINDOW_HEIGHT = 1040  # Chromium keeps about 140 pixels of it for toolbars, even when it shows none
COLOUR_SCHEMES = {"dark": 0, "light": 1}  # as Blink numbers them

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on PATH")


def read(outcomes, folder, width, theme):
    """What report_reader.js sees in the report of these notebooks."""
    write_page(outcomes, path := folder / "index.html")
    reader = f"<script>(() => {{{READER.read_text('utf-8')}}})()</script>"
    path.write_text(path.read_text("utf-8").replace("</head>", f"{reader}</head>", 1), "utf-8")
    command = [CHROMIUM, "--headless", "--disable-gpu", f"--user-data-dir={folder / 'profile'}"]
    if os.geteuid() == 0:
        command.append("--no-sandbox")  # the sandbox cannot start as root, as in a container
    command += ["--disable-background-networking", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"]
    command += [
        f"--window-size={width},{WINDOW_HEIGHT}",
        f"--blink-settings=preferredColorScheme={COLOUR_SCHEMES[theme]}",
    ]
    command += ["--virtual-time-budget=60000", "--dump-dom", path.as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=300, check=True).stdout
    found = re.search(r"<body><pre>(.*)</pre></body>", shown)
    assert found, "the page was not drawn and read to its end"
    seen = json.loads(html.unescape(found[1]))
    assert (seen["width"], seen["theme"]) == (width, theme)
    return seen


def heatmap(columns, description, label="1.00", number_has_tooltip=True):
    cells = alt.Chart(pd.DataFrame({"x": range(columns), "y": "row", "label": label})).encode(x="x:O", y="y:N")
    numbers = cells.mark_text().encode(text="label:N", tooltip=["x:O"] if number_has_tooltip else alt.Undefined)
    chart = cells.mark_rect(color="#eeeeee").encode(tooltip=["x:O"]) + numbers
    return themed(chart.properties(width=alt.Step(40), description=description))


@pytest.mark.parametrize(("width", "theme"), [(800, "dark"), (1440, "light")])
def test_the_reader_notices_each_kind_of_fault(width, theme, tmp_path):
    charts = [
        heatmap(3, "sound"),
        heatmap(60, "far too wide"),
        heatmap(3, "cut off").properties(autosize="none"),
        heatmap(3, "shortened").configure_axis(labelLimit=12),
        heatmap(3, "crowded", label="a label for several cells"),
        heatmap(3, "covered", number_has_tooltip=False),
        heatmap(3, "pale").configure_axis(labelColor="#dddddd"),
    ]
    cells = [*(chart_cell(chart.to_dict()) for chart in charts), output_cell(Table(["endless"], [["9" * 400]]))]
    faults = read([outcome_of("toy", cells)], tmp_path, width, theme)["faults"]
    assert {(fault.partition(":")[0], fault.rpartition(": ")[2]) for fault in faults} == {
        ("too small", "far too wide"),
        ("clipped", "cut off"),
        ("clipped", "shortened"),
        ("collision", "crowded"),
        ("no tooltip", "covered"),
        ("too faint", "pale"),
        ("clipped", "the table of toy with the column endless"),
    }


def test_a_wide_table_keeps_every_column_and_a_long_tooltip_stays_in_view(tmp_path):
    rows = [[f"row {row}", *(f"{row}{column:07}" for column in range(30))] for row in (1, 2)]
    table = Table(["name", *(f"peer{column}" for column in range(30))], rows)
    plan = pd.DataFrame({"x": [1], "plan": [f"Plan({'threads=128,' * 60})"]})
    dot = alt.Chart(plan, width=1500).mark_point().encode(x="x:Q", tooltip=["plan:N"])
    seen = read([outcome_of("toy", [output_cell(table), chart_cell(themed(dot).to_dict())])], tmp_path, 800, "light")
    assert seen["faults"] == []
    assert {*seen["cells"]} == {*rows[0], *rows[1]} and seen["cells"].count("row 1") > 1


@pytest.mark.parametrize(("width", "theme"), [(800, "dark"), (1440, "light")])
def test_the_report_of_the_committed_notebooks_can_be_read(width, theme, tmp_path):
    """Their stored outputs come from the full recordings, which make the widest charts and tables."""
    outcomes = [
        notebooks.Outcome(study.name, nbformat.read(study.path, as_version=4), None) for study in notebooks.select([])
    ]
    seen = read(outcomes, tmp_path, width, theme)
    assert seen["faults"] == []
    assert seen["sliderRedraws"]
    if width == 1440:
        assert {"speed", "datacenter", "soundness", "landscape", "heuristics"} <= set(seen["answered"])
