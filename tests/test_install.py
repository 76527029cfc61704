"""A smoke test of an install: the kernels compile, and a call, the commands and a report run.

`make oldest` runs this file with CUDA 12.6 and every dependency at its lower bound, so it may use no other extras than
those that the Makefile names there.
"""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from typer.testing import CliRunner

import topklab
from tests import inputs
from tests.boundaries import problem_of
from tests.oracle import assert_topk
from topklab.cli import app
from topklab.core.device import A100, H100
from topklab.kernels.reduce.plan_types import Instruction
from topklab.kernels.reduce.variants import variant_of
from topklab.kernels.sieve.variants import SIEVE
from topklab.ops.route.layer import Router
from topklab.ops.route.teams import launch as route_launch
from topklab.ops.route.teams.plan import plan_teams
from topklab.runtime.cache import compiled
from topklab.runtime.nvrtc import CudaSource

ROOT = Path(__file__).parents[1]
KERNEL_FOLDERS = ("kernels/sieve", "kernels/reduce", "ops/route", "ops/sample", "ops/indices")
COMMANDS = [command.callback.__name__ for command in app.registered_commands]
TOPK_PROBLEMS = (
    problem_of(4096, 256, 8),
    problem_of(64, 8192, 50, dtype=torch.float16),
    problem_of(4096, 16384, 256, dtype=torch.bfloat16, largest=False),
    problem_of(2, 150000, 20),
    problem_of(1, 2**27, 16, dtype=torch.float64),
    problem_of(16384, 4096, 8, dim=0, dtype=torch.int32),
    problem_of(1, 2**26, 65536),
    problem_of(1, 2**24, 65536, dtype=torch.float64),
    problem_of(12, 10**6, 500000, dim=0, dtype=torch.bfloat16),
    problem_of(999, 9000, 5000, dtype=torch.int64, sorted=False),
    problem_of(8, 8192, 5000, dtype=torch.float64),
    problem_of(2048, 4096, 1024, dim=0),
    problem_of(512, 2**20, 64, lengths_dtype=torch.int32),
)
EXTREMES = (
    (Instruction(extreme=True, values=True, indices=True), problem_of(4096, 16384, 1)),
    (Instruction(extreme=True, values=False, indices=True), problem_of(4096, 4096, 1, dim=0, dtype=torch.bfloat16)),
    (Instruction(extreme=True, values=True, indices=False), problem_of(1, 2**26, 1, dtype=torch.half, largest=False)),
    (Instruction(extreme=True, values=True, indices=True), problem_of(3, 2**22, 1, dtype=torch.float64)),
)
ROUTERS = ((Router(128, 4, torch.bfloat16), None), (Router(256, 8, torch.float32, "sigmoid", 8, 4), torch.float32))


def one_kernel_sources(gpu):
    """With a tensor for each keyword, `sample` and `topk_indices` compile all of their code."""
    logits = torch.empty(64, 151936, device="meta")
    shares, ks = torch.empty(64, device="meta"), torch.empty(64, dtype=torch.int32, device="meta")
    calls = {topklab.sample: {"top_k": ks, "top_p": shares, "min_p": shares, "seed": 0}, topklab.logprobs: {"k": 20}}
    calls[topklab.topk_indices] = {"k": 512, "starts": ks, "lengths": ks, "page_table": ks[:, None], "page_size": 64}
    for function, keywords in calls.items():
        request, tensors, _ = function.parse(logits, **keywords)
        yield from function.operator.plan(request, tensors, gpu).program.sources


def sources_for(gpu):
    """What `topk`, the extremes, `route`, the samplers and `topk_indices` compile by default."""
    pairs = [(SIEVE, problem) for problem in TOPK_PROBLEMS]
    pairs += [(variant_of(None, instruction), problem) for instruction, problem in EXTREMES]
    sources = {route_launch.COUNT_SOURCE, *one_kernel_sources(gpu)}
    for variant, problem in pairs:
        sources.update(variant.sources(problem, variant.plan(problem, gpu), False))
    return sources | {route_launch.route_source(router, plan_teams(router, gpu), bias) for router, bias in ROUTERS}


def run_topklab(*arguments):
    done = subprocess.run([sys.executable, "-m", "topklab", *arguments], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_problems_reach_every_kernel_file():
    files = {path for folder in KERNEL_FOLDERS for path in (ROOT / "topklab" / folder).rglob("*.cu")}
    assert {source.path for source in sources_for(H100)} == files


@pytest.mark.parametrize("gpu", [A100, H100], ids=lambda gpu: gpu.arch)
def test_the_default_kernels_compile(gpu):
    for source in sources_for(gpu):
        assert compiled(source, gpu.arch).code.startswith(b"\x7fELF")


def test_a_generic_lambda_compiles(tmp_path):
    """NVRTC 13.0 refuses one by default, and any fork may have one."""
    path = tmp_path / "twice.cu"
    path.write_text('extern "C" __global__ void twice(int* x) { *x = [](auto y) { return 2 * y; }(*x); }')
    assert CudaSource.of(path, "twice").build(H100.arch).code.startswith(b"\x7fELF")


def test_a_call():
    x = inputs.make("few_values", (5, 3000)).to("cuda" if torch.cuda.is_available() else "cpu")
    assert_topk(topklab.topk(x, 20), x, 20)
    assert torch.equal(topklab.argmax(x, 1), x.argmax(1))


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help(command):
    result = CliRunner().invoke(app, [*command.split(), "--help"])
    assert result.exit_code == 0 and "Usage:" in result.output, result.exception


def test_a_missing_option_is_refused():
    """Some releases of typer let it through as None beside a newer click."""
    result = CliRunner().invoke(app, ["compile"])
    assert result.exit_code == 2 and "Missing option" in result.output, result.exception


def test_info():
    assert re.search(r"^Compiling +works", run_topklab("info"), re.MULTILINE)


def test_the_solver_solves():
    """Only the soundness study uses it, and that takes too long for a smoke test."""
    import z3

    assert z3.Solver().check(z3.BitVec("x", 8) + 1 == 0) == z3.sat


def test_a_small_report(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    small = ("-p", "workloads", "short gpt2", "-p", "distributions", "normal logits")
    run_topklab("report", "speed", *small, "--out", str(tmp_path))
    page = (tmp_path / "index.html").read_text("utf-8")
    assert 'class="chart"' in page and "<table" in page
