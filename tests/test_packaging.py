"""The wheel, an install without nvcc, and `topklab info`."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch
from typer.testing import CliRunner

from topklab.cli import app, info

ROOT = Path(__file__).parents[1]
# Only what the core install brings may be imported.
USE = """
import shutil, sys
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


def test_info_says_what_to_install(monkeypatch, tmp_path):
    def no_library():
        raise RuntimeError("Failure finding libnvrtc.so")

    monkeypatch.setattr(info.nvrtc, "nvrtcVersion", no_library)
    monkeypatch.setitem(sys.modules, "papermill", None)
    monkeypatch.setenv("TOPKLAB_CACHE", str(tmp_path / "not yet"))
    result = CliRunner().invoke(app, ["info"])
    assert result.exit_code == 0
    assert all(words in result.output for words in ("'.[nvrtc]'", "'.[report]'", "not yet, with 0 kernels"))
    assert "'.[triton]'" not in result.output
