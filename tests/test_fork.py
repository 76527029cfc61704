"""topklab.fork: its files, its edits, and its real source on the CPU and on a GPU."""

import codecs
import ctypes
import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

import topklab
from topklab.core.errors import CompileError, MissingExtraError
from topklab.dispatch.registry import registry
from topklab.lab.assets import ROOT
from topklab.lab.fork.sources import installed_source
from topklab.runtime import cute
from topklab.runtime.cache import compiled, entry_path

X = torch.randn(3, 500, generator=torch.Generator().manual_seed(0))
K = 5
RIGHT = X.topk(K).indices
SMALL = {"shapes": [(3, 500, K)], "trials": 2, "shrinks": 0}

needs_dsl = pytest.mark.skipif(not find_spec("cutlass"), reason="needs the `cute` extra")

# For each language: a variant, and an edit that makes it rank the other way round.
_ATOMIC_ORDER = "Order<FORMAT, LARGEST>;\nusing Bits = Ranking::Bits;\n\nstruct Scratch"
REVERSALS = {
    "atomic": (_ATOMIC_ORDER, _ATOMIC_ORDER.replace(" LARGEST", "!LARGEST")),
    "streaming": ("ordered_keys(prefetched, largest)", "ordered_keys(prefetched, 1 - largest)"),
    "radix": ("_negate_if_signed(bits)) ^ call.flip", "_negate_if_signed(bits)) ^ call.flip ^ -1"),
}
REVERSED = X.topk(K, largest=False).indices


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def indices(variant, x=X):
    return topklab.topk(x, K, variant=variant).indices.cpu()


def line_of(text, path):
    return path.read_text().partition(text)[0].count("\n") + 1


@pytest.mark.parametrize("variant", list(registry()))
def test_every_variant_forks_with_what_it_includes(variant):
    mine = topklab.fork(variant)
    assert (mine.name, mine.variant, mine.folder.name) == (f"my_{variant}", variant, f"my_{variant}")
    assert set(mine.files) == {path for path in mine.folder.rglob("*") if path.is_file() and path.name != "fork.json"}
    assert len(mine.files) > 1 and mine.diff() == ""
    if mine.language == "CUDA C++":
        included = {name for path in mine.files for name in re.findall(r'#include "(.+)"', path.read_text())}
        assert included and all(mine.folder / name in mine.files for name in included)


@pytest.mark.parametrize(("variant", "source"), [("sieve", "emulator"), ("looped", "interpreter")])
def test_on_the_cpu_the_real_source_runs_and_records_the_steps(variant, source):
    mine = topklab.fork(variant)
    assert torch.equal(indices(mine), RIGHT)
    trace = topklab.trace(X, K, variant=mine)
    assert (trace.variant, trace.source) == (mine.name, source) and torch.equal(trace.indices, RIGHT)
    assert [type(step) for step in trace.steps] == [type(step) for step in topklab.trace(X, K, variant=variant).steps]
    trace.save("trace.json")
    assert topklab.load_trace("trace.json").steps == trace.steps


@pytest.mark.parametrize("variant", ["atomic", "streaming"])
def test_an_edit_runs_at_the_next_call_and_changes_nothing_else(variant):
    installed = installed_source(registry()[variant])
    mine, other = topklab.fork(variant, "mine"), topklab.fork(variant, "other")
    before = mine.pin()
    assert torch.equal(indices(mine), RIGHT)
    mine.replace(*REVERSALS[variant])
    assert torch.equal(indices(mine), REVERSED)
    assert torch.equal(topklab.trace(X, K, variant=mine).indices, REVERSED)
    assert all(torch.equal(indices(same), RIGHT) for same in (before, other, variant, None))
    assert installed_source(registry()[variant]) == installed
    mine.replace(*reversed(REVERSALS[variant]))
    assert torch.equal(indices(mine), RIGHT) and mine.pin() == before


def test_saves_as_editors_make_them():
    mine = topklab.fork("atomic")
    path = mine.folder / "cascade.cu"
    original, status = path.read_text(), path.stat()
    edited = original.replace(*REVERSALS["atomic"])
    assert torch.equal(indices(mine), RIGHT)

    path.write_text(edited)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert path.stat().st_size == status.st_size and torch.equal(indices(mine), REVERSED)

    draft = path.with_name(".cascade.cu.tmp")
    draft.write_bytes(codecs.BOM_UTF8 + original.replace("\n", "\r\n").encode())
    draft.replace(path)
    (mine.folder / ".#cascade.cu").symlink_to("nowhere")
    assert torch.equal(indices(mine), RIGHT) and mine.diff() == ""

    mine.replace(*REVERSALS["atomic"])
    assert path.read_bytes() == codecs.BOM_UTF8 + edited.replace("\n", "\r\n").encode()

    path.write_bytes(b"//\n// caf\xe9\n" + original.encode())
    with pytest.raises(CompileError, match=r"cascade\.cu\(2\).*UTF-8"):
        indices(mine)
    path.unlink()
    with pytest.raises(FileNotFoundError, match=r"lost its file .*cascade\.cu"):
        indices(mine)


def test_the_text_that_was_pinned_is_the_text_that_is_compiled():
    mine = topklab.fork("atomic")
    mine.replace(*REVERSALS["atomic"])
    pinned = mine.pin()
    shutil.rmtree(mine.folder)
    assert torch.equal(indices(pinned), REVERSED) and len(topklab.explain(X, K, variant=pinned).kernels) == 2


def test_edits_of_shared_files_and_new_files_count():
    mine = topklab.fork("atomic")
    (mine.folder / "topklab" / "extra.cuh").write_text("#error my own header\n")
    mine.replace("#pragma once", '#pragma once\n#include "topklab/extra.cuh"', file="topklab/keys.cuh")
    with pytest.raises(CompileError, match=r"extra\.cuh:1:.*my own header"):
        indices(mine)
    assert "+#error my own header" in mine.diff()

    mine = topklab.fork("streaming")
    (mine.folder / "extra.py").write_text("raise ValueError('my own module')\n")
    mine.replace("import triton\n", "import triton\nfrom . import extra\n", file="tiles.py")
    with pytest.raises(CompileError, match=r"extra\.py\(1\): ValueError: my own module"):
        indices(mine)


def test_the_emulator_does_not_ignore_an_edit_that_it_cannot_run():
    mine = topklab.fork("atomic")
    mine.replace("#pragma once", "#pragma once\n// edited", file="topklab/hardware.cuh")
    with pytest.raises(topklab.UnsupportedError, match="cannot run PTX"):
        indices(mine)


def test_replace_takes_exactly_one_match_and_diff_shows_it():
    mine = topklab.fork("atomic")
    with pytest.raises(ValueError, match="does not occur"):
        mine.replace("no such text", "")
    with pytest.raises(ValueError, match=r"occurs \d+ times, as in cascade\.cu\(\d+\)"):
        mine.replace("#include", "")
    with pytest.raises(ValueError, match="has no file"):
        mine.replace("format", "", file="fork.json")
    assert mine.diff() == "" and "edited: none" in repr(mine)

    mine.replace("struct Scratch {", "struct Scratch {  // <b>")
    changed = [line for line in mine.diff().splitlines() if line[0] in "+-"]
    assert changed[2:] == ["-struct Scratch {", "+struct Scratch {  // <b>"] and "cascade.cu" in changed[0]
    assert "&lt;b&gt;" in mine.diff()._repr_html_() and "edited: cascade.cu" in repr(mine)
    mine.reset()
    assert mine.diff() == ""


def test_an_existing_fork_is_opened_and_never_overwritten(tmp_path):
    mine = topklab.fork("atomic", "mine")
    mine.replace(*REVERSALS["atomic"])
    for again in (topklab.fork("atomic", "mine"), topklab.fork(name="mine"), topklab.fork(folder=mine.folder)):
        assert again.diff() == mine.diff() != ""
    with pytest.raises(FileExistsError, match="a fork of atomic"):
        topklab.fork("sieve", "mine")
    with pytest.raises(FileExistsError, match="not an empty folder"):
        topklab.fork("atomic", folder=tmp_path)
    with pytest.raises(FileNotFoundError, match="no fork"):
        topklab.fork(name="absent")

    moved = mine.folder.rename(tmp_path / "a folder's new näme")
    program = f"import sys, torch, topklab; print(topklab.topk(torch.arange(500.0).view(1, -1), {K}, "
    program += "variant=topklab.fork(folder=sys.argv[1])).indices.tolist())"
    printed = subprocess.run([sys.executable, "-c", program, moved], cwd=ROOT, capture_output=True, text=True)
    assert printed.stdout.strip() == str([list(range(K))]), printed.stderr


def test_forks_that_are_made_at_once_are_one_sound_fork():
    with ThreadPoolExecutor(4) as pool:
        forks = list(pool.map(lambda _: topklab.fork("atomic"), range(4)))
    assert len({each.pin() for each in forks}) == 1 and list(Path("forks").iterdir()) == [Path("forks/my_atomic")]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda fields: json.dumps(fields)[:100], "damaged"),
        (lambda fields: "[]", "damaged"),
        (lambda fields: json.dumps(fields | {"originals": 1}), "damaged"),
        (lambda fields: json.dumps(fields | {"format": 2}), "format 2"),
        (lambda fields: json.dumps(fields | {"variant": "gone"}), "unknown variant 'gone'"),
    ],
)
def test_a_damaged_record_is_named(damage, message):
    record = topklab.fork("atomic").folder / "fork.json"
    record.write_text(damage(json.loads(record.read_text())))
    with pytest.raises(ValueError, match=message):
        topklab.fork("atomic")


def test_a_fork_of_an_earlier_source_warns():
    record = topklab.fork("atomic").folder / "fork.json"
    record.write_text(record.read_text().replace("struct Scratch", "struct Earlier"))
    with pytest.warns(UserWarning, match="has changed since"):
        topklab.fork("atomic")


@pytest.mark.parametrize("arguments", [("nothing",), ("atomic", "../up"), ("atomic", "sieve"), ("atomic", "torch"), ()])
def test_bad_arguments_leave_no_files(arguments):
    with pytest.raises((ValueError, TypeError), match=r"variant|name"):
        topklab.fork(*arguments)
    assert not any(Path().iterdir())


def test_a_fork_works_wherever_a_variant_does_and_dispatch_does_not_know_it():
    mine = topklab.fork("atomic", "mine")
    mine.replace(*REVERSALS["atomic"])
    explained = topklab.explain(X, K, variant=mine)
    assert explained.variant == "mine" and explained.plan == topklab.explain(X, K, variant="atomic").plan
    assert torch.equal(topklab.topk(X, K, plan=explained).indices, REVERSED)
    assert torch.equal(torch.vmap(lambda row: topklab.topk(row, K, variant=mine).indices)(X), REVERSED)
    assert set(topklab.warmup(X.to("meta"), K, variant=mine)) == {"atomic_cascade", "atomic_unpack"}

    samples = topklab.bench(X, K, variants=["atomic", mine, topklab.fork("atomic")], device="cpu", samples=1)
    status = dict(zip(samples.contestant, samples.status, strict=True))
    assert (status["atomic"], status["mine"], status["my_atomic"]) == ("ok", "wrong", "ok")

    default = topklab.explain(X, K)
    assert not [name for name in (*topklab.variants(), *default.others, *default.candidates) if "mine" in name]


def test_max_and_min_take_a_fork_of_their_kernel():
    mine = topklab.fork("plane")
    assert torch.equal(topklab.argmax(X, 1, variant=mine), X.argmax(1))
    source = next(path for path in mine.files if path.suffix == ".cu")
    source.write_text(f"#error my edit\n{source.read_text()}")
    with pytest.raises(CompileError, match="my edit"):
        topklab.min(X, 1, variant=mine)
    with pytest.raises(ValueError, match=r"variant must be one of .* not 'atomic'"):
        topklab.argmax(X, 1, variant=topklab.fork("atomic"))


def test_a_compiled_function_sees_an_edit():
    mine = topklab.fork("atomic")
    compiled_call = torch.compile(lambda x: topklab.topk(x + 0, K, variant=mine).indices, backend="eager")
    assert torch.equal(compiled_call(X), RIGHT)
    mine.replace(*REVERSALS["atomic"])
    assert torch.equal(compiled_call(X), REVERSED)


def test_a_cuda_compile_error_shows_the_file_and_line():
    mine = topklab.fork("atomic")
    mine.replace("struct Scratch {", "junk struct Scratch {")
    path = mine.folder / "cascade.cu"
    line = line_of("junk struct", path)
    with pytest.raises(CompileError, match=re.escape(f"{path}({line})")):
        topklab.explain(X, K, variant=mine)
    with pytest.raises(CompileError, match=re.escape(f"{path}:{line}:")) as raised:
        indices(mine)
    assert raised.value._render_traceback_() == [f"CompileError: {raised.value}"]
    report = topklab.check(mine, device="cpu")
    assert report.kinds == ("compile_error",) and len(report.trials) == 1 and f"{path}:{line}:" in repr(report)
    assert repr(report).startswith("FAILED: my_atomic does not compile.\n\ncompile_error:")


@pytest.mark.parametrize("junk", ["junk(", "junk +"])
def test_a_triton_compile_error_shows_the_file_and_line(junk):
    from tests.triton_support import compiled_for

    mine = topklab.fork("streaming")
    mine.replace("return address.to(", f"return {junk} address.to(")
    path = mine.folder / "kernel.py"
    place = re.escape(f"{path}({line_of(junk, path)})")
    with pytest.raises(CompileError, match=place):
        indices(mine)
    with compiled_for(), pytest.raises(CompileError, match=place):
        topklab.topk(X[:2], K, variant=mine)


def test_triton_compiles_again_for_a_constant_in_another_module():
    from tests.triton_support import compiled_for

    mine = topklab.fork("streaming")
    mine.replace("ordered_keys(prefetched, largest)", "ordered_keys(prefetched, largest) + tiles.BIAS")
    tiles = mine.folder / "tiles.py"
    with compiled_for() as kernels:
        for bias in (0, 12345):
            tiles.write_text(f"{tiles.read_text()}BIAS = tl.constexpr({bias})\n")
            topklab.topk(X[:, :32], 1, variant=mine)
    assert ["12345" in kernel.asm["ttir"] for kernel in kernels] == [False, True]


@needs_dsl
def test_a_cute_fork_compiles_here_and_needs_no_dsl_elsewhere(tmp_path, monkeypatch):
    monkeypatch.setenv("TOPKLAB_CACHE", str(tmp_path / "cache"))
    mine = topklab.fork("radix")
    mine.replace(*REVERSALS["radix"])
    with pytest.raises(topklab.UnsupportedError, match=r"compiles for sm_90, but .* cannot run without a GPU"):
        indices(mine)
    explained = topklab.explain(X, K, variant=mine)
    (installed,) = registry()["radix"].sources(explained.problem, explained.plan, False)
    assert len(list((tmp_path / "cache").rglob("*.kernel"))) == 1 and not entry_path(installed, "sm_90").exists()

    def no_dsl(module, extra):
        raise MissingExtraError("no DSL")

    monkeypatch.setattr(cute, "require", no_dsl)
    compiled.cache_clear()
    moved = topklab.fork(folder=mine.folder.rename(tmp_path / "elsewhere"))
    assert topklab.explain(X, K, variant=moved).kernels == explained.kernels
    moved.replace("^ call.flip ^ -1", "^ call.flip ^ -2")
    with pytest.raises(MissingExtraError, match="with this fork"):
        topklab.explain(X, K, variant=moved)


@needs_dsl
def test_a_cute_compile_error_shows_the_file_and_line():
    mine = topklab.fork("radix")
    mine.replace("_negate_if_signed(bits)) ^ call.flip", "_negate_if_signed(bits)) ^ junk")
    path = mine.folder / "rows.py"
    with pytest.raises(CompileError, match=re.escape(f"{path}({line_of('^ junk', path)})")):
        topklab.explain(X, K, variant=mine)


def test_a_missing_barrier_is_found_without_a_gpu():
    mine = topklab.fork("atomic")
    options = {"device": "cpu", "shapes": [(2, 10000, 16)], "trials": 0, "shrinks": 0}
    report = topklab.check(mine, **options)
    assert report.passed and "real source of my_atomic ran in the emulator" in repr(report)
    mine.replace("block_best);\n  __syncthreads();", "block_best);")
    assert "wrong_values" in topklab.check(mine, **options).kinds


@pytest.mark.parametrize(
    ("statement", "kind"),
    [
        ("scratch.slots[-1] = 1;", "out_of_bounds"),
        ("((int*)tensors.values)[layout.rows * k] = 1;", "out_of_bounds"),
        ("*(volatile int*)8 = 1;", "crash"),
        ("while (*(volatile u64*)scratch.slots == 0) {}", "timeout"),  # Never run this one on a GPU.
    ],
)
def test_check_survives_a_fork(statement, kind):
    mine = topklab.fork("atomic")
    mine.replace("  u64* winners = slots + k;", f"  u64* winners = slots + k;\n  if (k == {K}) {statement}")
    topklab.topk(X, K - 1, variant=mine)  # It is compiled now, so the time limit can be short.
    report = topklab.check(mine, device="cpu", timeout=2 if kind == "timeout" else 60, **SMALL)
    assert report.kinds == (kind,) and report.failures[0].x.shape == X.shape


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_intrinsics_that_only_an_edit_uses_mean_the_same_in_the_emulator(device, capfd):
    statements = r"""
    __shared__ unsigned word;
    const unsigned lane = threadIdx.x % warpSize;
    const unsigned same = __match_any_sync(~0u, lane / 4);
    const unsigned common = __reduce_and_sync(~0u, lane | 64);
    const int all = __syncthreads_and(lane < 31) + 2 * __syncthreads_and(lane < 32);
    if (threadIdx.x == 5 && blockIdx.x == 0) {
      word = 7;
      atomicCAS(&word, 6u, 1u);
      atomicCAS(&word, 7u, 14u);
      atomicSub(&word, 1u);
      atomicAnd(&word, 7u);
      printf("%x %u %d %u %d %d %x %d %d\n", same, common, all, word, min(-1, k), max(-1, k), __float_as_uint(-2.0f),
             __popcll(~0ull), __ffsll(1ull << 40));
    }
    """
    mine = topklab.fork("atomic")
    mine.replace("  u64* winners = slots + k;", f"  u64* winners = slots + k;{statements}")
    assert torch.equal(indices(mine, X.to(device)), RIGHT)
    ctypes.CDLL(None).fflush(None)  # The CUDA driver prints through the C library's buffer.
    assert capfd.readouterr().out == f"f0 64 2 5 -1 {K} c0000000 64 41\n"
    assert topklab.explain(X, K, variant=mine).kernels


def test_check_names_the_kernels_that_it_did_not_reach():
    report = topklab.check(topklab.fork("sieve"), device="cpu", accepts=lambda x, k: x.is_contiguous(), **SMALL)
    (note,) = report.notes
    assert report.passed and "columns.cu" in note and "short_rows.cu" not in note


@pytest.mark.gpu
@pytest.mark.parametrize("variant", REVERSALS)
def test_the_loop_on_a_gpu(variant):
    mine, x = topklab.fork(variant), X.cuda()
    assert torch.equal(indices(mine, x), RIGHT)
    report = topklab.check(mine, **SMALL)
    assert report.passed and not report.stand_ins and report.device.type == "cuda", report

    mine.replace(*REVERSALS[variant])
    try:
        assert torch.equal(indices(mine, x), REVERSED)
    except MissingExtraError:
        pytest.skip("needs the CuTe DSL, or a cache that holds the edited kernel")
    assert torch.equal(indices(variant, x), RIGHT)
    assert "wrong_values" in topklab.check(mine, **SMALL).kinds
    trace = topklab.trace(x, K, variant=mine)
    assert trace.source == "gpu" and trace.steps and torch.equal(trace.indices.cpu(), REVERSED)


@pytest.mark.gpu
def test_an_overrun_on_a_gpu_lands_in_a_guard_band():
    mine = topklab.fork("atomic")
    mine.replace("  u64* winners = slots + k;", "  u64* winners = slots + k;\n  scratch.slots[-1] = 1;")
    report = topklab.check(mine, **SMALL)
    assert report.kinds == ("out_of_bounds",) and report.failures[0].x.is_cuda and not report.notes, report
