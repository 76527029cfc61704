"""The wheel, its extras, an install without nvcc, and `topklab info`."""

import os
import re
import runpy
import subprocess
import sys
import zipfile
from pathlib import Path

import cuda.bindings
import pytest
import torch
from typer.testing import CliRunner

from topklab.cli import app
from topklab.runtime import nvrtc

ROOT = Path(__file__).parents[1]
# Only what the core install brings may be imported.
USE = """
import shutil, sys
sys.modules["cuda.core"] = None
sys.modules |= dict.fromkeys(["cupy", "cutlass", "pandas", "pyarrow", "papermill", "altair", "safetensors", "z3"])
import torch, topklab, topklab.cli
assert not shutil.which("nvcc")
x = torch.tensor([[1.0, 7, 3, 7]], device=sys.argv[1])
assert topklab.topk(x, 3).indices.tolist() == [[1, 3, 2]] and topklab.warmup(x, 3)
topklab.cli.app(["info"])
"""


def use_without_nvcc(package_folder, device, folder):
    """What `topklab info` prints after a first call, in a new process with no programs and an empty cache."""
    environment = {name: value for name, value in os.environ.items() if name not in ("CUDA_HOME", "CUDA_PATH")}
    environment |= {"PATH": "", "PYTHONPATH": str(package_folder), "TOPKLAB_CACHE": str(folder / "cache")}
    command = [sys.executable, "-c", USE, device]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Compiling  works" in done.stdout
    assert "with 1 kernels" in done.stdout and "pip install '.[cute]'" in done.stdout
    return done.stdout


def test_the_wheel_is_whole_and_runs_from_another_folder(tmp_path):
    from hatchling.builders.wheel import WheelBuilder

    (path,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(path) as wheel:
        wheel.extractall(site := tmp_path / "site")
    for folder, place in (("topklab", "topklab"), ("notebooks", "topklab/notebooks"), ("data", "topklab/data")):
        files = [file for file in (ROOT / folder).rglob("*.*") if file.is_file() and file.suffix != ".pyc"]
        assert [file for file in files if not (site / place / file.relative_to(ROOT / folder)).exists()] == []
    assert "topklab = topklab.cli:app" in next(site.glob("*.dist-info/entry_points.txt")).read_text()
    assert str(site / "topklab" / "kernels" / "include") in use_without_nvcc(site, "cpu", tmp_path)


@pytest.mark.gpu
def test_the_core_install_needs_no_nvcc(tmp_path):
    assert torch.cuda.get_device_name(0) in use_without_nvcc(ROOT, "cuda", tmp_path)


def info_lines():
    result = CliRunner().invoke(app, ["info"])
    assert result.exit_code == 0, result.exception
    return {line[:10].strip(): line[11:] for line in result.output.splitlines()}


@pytest.fixture
def no_nvrtc(monkeypatch):
    def no_library():
        raise RuntimeError("Failure finding libnvrtc.so")

    monkeypatch.setattr("cuda.bindings.nvrtc.nvrtcVersion", no_library)


def test_info_compiles_a_kernel_and_leaves_the_cache_alone(monkeypatch, tmp_path):
    monkeypatch.setenv("TOPKLAB_CACHE", str(tmp_path))
    lines = info_lines()
    assert lines["Compiling"].startswith("works") and not any(tmp_path.iterdir())
    assert lines["NVRTC"] == nvrtc.version() and lines["Bindings"].endswith(cuda.bindings.__version__)


@pytest.mark.gpu
def test_info_launches_a_kernel_and_leaves_the_cache_alone(monkeypatch, tmp_path):
    monkeypatch.setenv("TOPKLAB_CACHE", str(tmp_path))
    assert info_lines()["Launching"].startswith("works") and not any(tmp_path.iterdir())


@pytest.mark.parametrize(("bindings", "suffix"), [("13.2.0", ""), ("12.9.4", "-cu12")])
def test_info_says_what_to_install(bindings, suffix, no_nvrtc, monkeypatch, tmp_path):
    monkeypatch.setattr(cuda.bindings, "__version__", bindings)
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setitem(sys.modules, "papermill", None)
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setenv("TOPKLAB_CACHE", str(tmp_path / "not yet"))
    lines = info_lines()
    assert all(words in lines["Compiling"] for words in ("FAILED", "libnvrtc.so", f"'.[nvrtc{suffix}]'"))
    assert f"'.[cupy{suffix}]'" in lines["CuPy"] and "'.[report]'" in lines["papermill"]
    assert "not yet, with 0 kernels" in lines["Cache"] and "missing" not in lines["Triton"]


def test_info_sees_bindings_for_another_cuda_than_torchs(no_nvrtc, monkeypatch):
    monkeypatch.setattr(cuda.bindings, "__version__", "13.2.0")
    monkeypatch.setattr(torch.version, "cuda", "12.6")
    assert "pip install 'cuda-bindings==12.*'" in info_lines()["Compiling"]


def test_info_survives_bindings_that_cannot_be_imported(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    assert "--force-reinstall cuda-bindings" in info_lines()["Compiling"]


def test_info_shows_the_compilers_own_message(monkeypatch):
    monkeypatch.setattr(nvrtc, "_compile", lambda files, options: (None, "invalid value for --std"))
    assert re.match("FAILED for sm_.*invalid value for --std", info_lines()["Compiling"])


@pytest.mark.parametrize("extra", ["nvrtc", "cupy", "dev"])
def test_the_cu12_extras_and_the_neutral_ones_bring_nothing_of_cuda_13(extra):
    requirements_of = runpy.run_path(str(ROOT / ".ci" / "lower_bounds.py"))["requirements_of"]
    for_cuda_13 = re.compile(r"cuda13|cu13|nvrtc>=13")
    assert any(map(for_cuda_13.search, requirements_of([extra])))
    assert not any(map(for_cuda_13.search, requirements_of([f"{extra}-cu12", "workbench", "gvr2", "cub", "logits"])))


def test_lower_bounds_are_read_through_nested_extras():
    script = runpy.run_path(str(ROOT / ".ci" / "lower_bounds.py"))
    script["PROJECT"]["dependencies"] = ["torch>=2.11", "a>=1.2"]
    script["PROJECT"]["optional-dependencies"] = {"x": ["topklab[y]", "b-c>=3,<4"], "y": ["d>=5"], "z": ["e"]}
    assert script["pins"](["x"]) == ["a==1.2", "d==5", "b-c==3"]
    with pytest.raises(ValueError, match=r"'e' in pyproject\.toml"):
        script["pins"](["z"])
