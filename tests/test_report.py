"""The speed study's conclusions, and the report that is made of them."""

import html
from unittest import mock

import pytest

pytest.importorskip("vl_convert", reason="needs the `report` extra")

import nbformat
import pandas as pd
import vl_convert
from typer.testing import CliRunner

from tests.timing_support import on_cpu
from topklab.charts import speed as charts
from topklab.cli import app
from topklab.lab.bench import sources
from topklab.lab.bench.measure import measure
from topklab.lab.bench.runs import Run
from topklab.lab.bench.settings import Settings
from topklab.lab.display import Prose, Table
from topklab.lab.report import notebooks as studies
from topklab.lab.report.grid import read_grid
from topklab.lab.studies.speed.findings import Speed

MARKUP = '</script><b id="x">{0}|\\'


def report(*words):
    return CliRunner().invoke(app, ["report", *map(str, words)])


@pytest.fixture(scope="module")
def run():
    """The engine takes 10 us, the floor 5 and torch 40; but 160 for torch on 2 rows, and 80 for the engine on ties."""
    with on_cpu():
        run = measure(Settings.of("4x30,k=5 2x50257,k=5", "normal equal logits"))
    samples = run.samples
    samples["microseconds"] = samples.contestant.map({"topklab": 10.0, "floor": 5.0, "torch": 40.0})
    samples.loc[(samples.contestant == "torch") & (samples.rows == 2), "microseconds"] = 160
    samples.loc[(samples.contestant == "topklab") & (samples.distribution == "equal"), "microseconds"] = 80
    samples.loc[samples["sample"] == 0, "microseconds"] *= 9  # an outlier moves no median
    return run


def test_conclusions_follow_from_the_samples(run):
    speed = Speed(run)
    assert speed.by_distribution().rows == [
        ["normal", "4", "8.00x", "8.00x", "8.00x", "4.00x", "2.00x"],
        ["equal", "4", "1.00x", "1.00x", "1.00x", "0.50x", "16.0x"],
        ["logits", "2", "16.0x", "16.0x", "16.0x", "16.0x", "2.00x"],
    ]
    assert speed.times().rows[1] == ["2x50257,k=5", "10.0 / 10.0", "160 / 160", "5.0 / 5.0"]
    verdict = repr(speed.verdict())
    assert "8.00x as fast as torch.topk" in verdict and "a peer is faster in 2 of 10 cases" in verdict
    assert speed.losses().rows[0] == ["4x30,k=5", "equal", "sorted", "80.0", "torch", "40.0", "2.00x", "yes"]
    assert "The worst is 8.00x" in repr(speed.sensitivity())
    assert "1.00x its time on normal data" in repr(speed.logits())


@pytest.mark.parametrize(
    ("role", "status", "lead"), [("peer", "ok", 0.4), ("peer", "wrong", 8), ("values_only", "ok", 8)]
)
def test_the_best_peer_is_right_and_returns_indices(run, role, status, lead):
    rival = run.samples[run.samples.contestant == "torch"]
    rival = rival.assign(contestant="rival", role=role, status=status, microseconds=4.0)
    speed = Speed(Run(pd.concat([run.samples, rival]), run.manifest))
    assert speed.by_regime().rows[-1][3] == f"{lead:.2f}x"


def test_a_case_that_only_torch_takes_does_not_raise_the_lead_over_the_best_peer(run):
    rival = run.samples.query("contestant == 'torch' and rows == 4").assign(contestant="rival", microseconds=20.0)
    speed = Speed(Run(pd.concat([run.samples, rival]), run.manifest))
    assert speed.by_regime().rows[-1][2:5] == ["8.00x", "2.00x", "2.00x"]
    assert "2.00x (sorted) and 2.00x (unsorted) as fast as the best of 2" in repr(speed.verdict())


@pytest.mark.parametrize("wrong", [["topklab"], ["torch"], ["topklab", "torch", "floor"]])
def test_a_run_full_of_faults_still_reads(run, wrong):
    samples = run.samples.copy()
    samples.loc[samples.contestant.isin(wrong), ["status", "microseconds"]] = ["wrong", float("nan")]
    speed = Speed(Run(samples, run.manifest))
    assert f"{10 * len(wrong)} results, of {wrong[0]}" in repr(speed.verdict())
    assert len(speed.wrong().rows) == 10 * len(wrong)
    parts = [name for name in vars(Speed) if not name.startswith("_") and name != "on"]
    assert not any("nan" in repr(getattr(speed, name)()) for name in parts)
    assert charts.leads(speed.duels) is None


def test_charts_draw_every_workload_in_the_vega_lite_of_jupyterlab(run):
    speed = Speed(run)
    for chart in (charts.floors(speed.on("normal")), charts.times(speed.on("equal")), charts.leads(speed.duels)):
        drawn = vl_convert.vegalite_to_svg(chart.to_dict(), vl_version="5.20")
        assert "4x30,k=5" in drawn and "2x50257,k=5" in drawn and "unsorted" in drawn


def test_text_stays_text():
    table = Table(["name"], [[MARKUP]])
    assert html.escape(MARKUP) in table._repr_html_() and html.escape(MARKUP) in Prose(MARKUP)._repr_html_()
    assert repr(table).splitlines()[-1] == r'| \</script>\<b id="x">{0}\|\\ |'


def test_with_a_gpu_the_run_is_live_and_is_saved(tmp_path):
    path = tmp_path / "live.parquet"
    with on_cpu(), mock.patch.object(sources, "torch", mock.Mock(**{"cuda.is_available.return_value": True})):
        source = sources.obtain("speed", workloads="4x30,k=5", distributions="equal", seed=3, save_to=str(path))
    assert repr(source.provenance).startswith("Measured live")
    assert Run.load(path).manifest["seed"] == 3


def test_without_a_gpu_the_recording_is_shown_and_the_committed_notebook_holds_it():
    with mock.patch.object(sources, "torch", mock.Mock(**{"cuda.is_available.return_value": False})):
        source = sources.obtain("speed")
    assert repr(source.provenance).startswith("This machine has no GPU, so this is a recorded run")
    assert "H100" in source.run.manifest["gpu"]["name"]
    cells = nbformat.read(studies.select(["speed"])[0].path, 4).cells
    shown = [output.data["text/plain"] for cell in cells for output in cell.get("outputs", ())]
    assert repr(Speed(source.run).verdict()) in shown, "run `make notebooks`"
    assert all(cell.metadata.keys() <= {"tags"} for cell in cells)


def test_names_choose_a_part_of_a_stored_run(run, tmp_path):
    run.save(path := tmp_path / "run.parquet")
    part = sources.obtain("speed", str(path), workloads="4x30,k=5,dtype=fp32", distributions="equal", seed=4)
    assert (set(part.run.samples.workload), set(part.run.samples.distribution)) == ({"4x30,k=5"}, {"equal"})
    assert "seed applies to live runs only" in repr(part.provenance)
    for names, message in (
        ({"workloads": "4x30,k=5 4x30,k=6"}, "no workload 4x30,k=6"),
        ({"workloads": "giant"}, "no workload giant"),
        ({"distributions": "masked"}, "no distribution masked"),
        ({"peers": "cub_keys"}, "no contestant cub_keys"),
    ):
        with pytest.raises(ValueError, match=message):
            sources.obtain("speed", str(path), **names)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("sped", "unknown study 'sped'; the studies are"),
        ("speed -p sead 3", "unknown parameter 'sead'; the parameters are run,"),
        ("-p seed three", "parameter 'seed' takes a value like 0, not 'three'"),
        ("-p seed", "takes a name and a value"),
        ("--seed 3", "no such option: --seed"),
    ],
)
def test_a_bad_request_is_refused_by_name_before_anything_runs(words, message, tmp_path):
    result = report("--out", tmp_path / "out", *words.split())
    assert result.exit_code == 2
    assert message in result.output
    assert not list(tmp_path.iterdir())


def test_a_grid_runs_every_combination_and_a_failing_run_keeps_the_others(tmp_path, monkeypatch):
    code = """if seed == 1: __import__("os")._exit(1)
if seed == 2: raise ValueError(f"<b>no {word}")"""
    cells = [
        nbformat.v4.new_code_cell("seed = 0\nword = ''", metadata={"tags": ["parameters"]}),
        nbformat.v4.new_code_cell(code),
        nbformat.v4.new_code_cell("print(f'{seed + 1} is {word}')", metadata={"tags": ["verdict"]}),
    ]
    metadata = nbformat.read(studies.select(["speed"])[0].path, 4).metadata
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=metadata), tmp_path / "toy.ipynb")
    monkeypatch.setattr(studies, "NOTEBOOKS", tmp_path)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "grid.yaml").write_text("toy:\n  seed: [1, 2, -8]\n")
    result = report("--grid", "grid.yaml", "-p", "word", 'it\'s "fine"', "--out", "a {folder}")
    assert result.exit_code == 1 and "[3/3] toy-3 seed = -8" in result.output
    assert len([*(tmp_path / "a {folder}").glob("toy-?.ipynb")]) == 3
    index = (tmp_path / "a {folder}" / "index.html").read_text().split("</header>")[0]
    assert "process died" in index and "ValueError: &lt;b&gt;no it" in index
    assert '-7 is it\'s "fine"' in html.unescape(index)


def jobs_of(grid, tmp_path, names=(), **given):
    (path := tmp_path / "grid.yaml").write_bytes(grid if isinstance(grid, bytes) else grid.encode())
    return {job.name: job.parameters for job in studies.jobs(names, given, read_grid(path))}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_grids_values_take_the_types_of_their_parameters(encoding, tmp_path):
    grid = 'speed:\r\n  seed: [010, 2]\r\n  run: no\r\n  workloads: ["2x9,k=1"]\r\nsoundness:\r\n'.encode(encoding)
    fixed = {"run": "no", "workloads": "2x9,k=1"}
    speed = {"speed-1": fixed | {"seed": 10}, "speed-2": fixed | {"seed": 2}}
    assert jobs_of(grid, tmp_path) == speed | {"soundness": {}}
    assert jobs_of(grid, tmp_path, ["speed"], seed="5") == {"speed": fixed | {"seed": 5}}


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ("", "names no study"),
        ("- speed", "line 1: expected studies"),
        ("speed:\n\tseed: 1", "not valid YAML"),
        ("sped: {seed: 1}", "unknown study 'sped'"),
        ("speed: {depth: 1}", "unknown parameter 'depth'"),
        ("speed: {seed: [1, x]}", "takes a value like 0, not 'x'"),
        ("speed:\n  seed: 1\n  seed: 2", "line 3: 'seed' is given twice"),
        ("speed: {seed: []}", "takes a value or a list"),
        ("speed:\n  run:", "takes a value or a list"),
        ("speed:\n  workloads: [2x9,k=1]", "quote a shape"),
        (f"speed: {{seed: {[*range(201)]}}}", "201 runs of speed"),
    ],
    ids=lambda text: text[:24],
)
def test_a_bad_grid_is_refused_by_name(grid, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        jobs_of(grid, tmp_path)
