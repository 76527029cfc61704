"""topklab.check outlives the function, and its verdict says how much ran, and what."""

import ctypes
import functools
import os
import subprocess
import sys
import threading
import time

import pytest
import torch

import topklab
from topklab.dispatch import registry
from topklab.integrations.override import enabled_overrides
from topklab.lab.assets import ROOT
from topklab.lab.check import function
from topklab.lab.check.inputs import Case
from topklab.lab.check.worker import Worker

CPU = torch.device("cpu")
quick = functools.partial(topklab.check, device="cpu", trials=5, accepts=lambda x, k: x.numel() <= 2500)

# A kernel as a notebook defines it: in __main__, with its source in linecache alone. With `END = 1` it is the kernel
# of `slot <= k`, which writes one element too many.
CELLS = '''
import linecache, sys, torch, topklab, triton, triton.language as tl

CELL = """
@triton.jit
def best(bits):
    return tl.max(bits)

@triton.jit(do_not_specialize=["n", "k"])
def rounds(x, values, n, k, END: tl.constexpr):
    columns = tl.arange(0, 8)
    row = tl.load(x + columns, columns < n, other=-(2**31)).to(tl.int64) * 8 + columns
    slot = 0
    while slot < k + END:
        tl.store(values + slot, best(row) >> 3)
        row = tl.where(row == best(row), -(2**62), row)
        slot += 1

def mine(x, k):
    values = x.new_empty(1, k)
    rounds[(1,)](x, values, x.shape[1], k, END)
    return values
"""
linecache.cache["<cell>"] = (len(CELL), None, CELL.splitlines(True), "<cell>")
exec(compile(CELL, "<cell>", "exec"))
if sys.argv[2] == "pickled":
    from topklab.lab.check import function, worker
    function.Worker = lambda fn, device, timeout, pickled: worker.Worker(fn, device, timeout, True)
for END in (0, 1):
    report = topklab.check(mine, device=sys.argv[1], dtypes=torch.int32, shapes=[(1, 8, 2)], trials=0, shrinks=0)
    print(report.passed, report.kinds, report.notes)
'''


def stable(x, k):
    values, indices = x.sort(descending=True, stable=True)
    return values[:, :k], indices[:, :k]


def crashes_on_a_nan(x, k):
    if x.isnan().any():
        ctypes.string_at(8)
    return stable(x, k)


def writes_at(offset):
    def fn(x, k):
        values = x.new_empty(len(x), k).copy_(stable(x, k)[0])
        ctypes.memset(values.data_ptr() + offset(values), 0, 4)
        return values

    return fn


def is_running(pid):
    listed = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return listed[:1] not in ("", "Z")


def test_a_crash_is_a_failure_with_a_shrunk_input():
    report = quick(crashes_on_a_nan)
    (failure,) = report.failures
    assert failure.kind == "crash" and report.stopped and failure.x.isnan().all() and failure.x.shape == (1, 1)
    assert all(part in repr(report) for part in ("FAILED", "SIGSEGV", "nan]", "stopped early"))
    assert "exit code 3" in repr(quick(lambda x, k: sys.exit(3), shrinks=0))


def test_an_endless_call_is_killed(tmp_path):
    def endless(x, k):
        (tmp_path / "pid").write_text(str(os.getpid()))
        while k == 8:
            pass
        return stable(x, k)

    report = quick(endless, timeout=2)
    assert report.kinds == ("timeout",) and report.failures[0].k == 8 and report.stopped
    assert "shrunk to" not in repr(report)
    assert not is_running((tmp_path / "pid").read_text())


def test_an_endless_call_does_not_outlive_its_caller():
    program = "import os, time, topklab; topklab.check(lambda x, k: (print(os.getpid(), flush=True), time.sleep(99)), "
    with subprocess.Popen(
        [sys.executable, "-c", program + "device='cpu')"], cwd=ROOT, stdout=subprocess.PIPE
    ) as caller:
        worker = int(caller.stdout.readline())
        caller.kill()
    deadline = time.monotonic() + 10
    while is_running(worker) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert worker != caller.pid and not is_running(worker)


@pytest.mark.parametrize(
    ("offset", "where"), [(lambda t: t.nbytes, "1 element past the end"), (lambda t: -8, "2 elements before the start")]
)
def test_a_write_just_outside_a_tensor_is_found(offset, where):
    (failure,) = quick(writes_at(offset)).failures
    assert failure.kind == "out_of_bounds" and f"{where} of a 1x1 float32 tensor" in repr(failure)


def test_guard_bands_leave_a_right_function_alone():
    def grows_its_buffers(x, k):
        values, indices = torch.empty(1).resize_(len(x), k), torch.zeros(len(x), k, dtype=torch.int64)
        return values.copy_(stable(x, k)[0]), indices.add_(stable(x, k)[1])

    assert quick(grows_its_buffers).passed


def run_cells(device, how, **environment):
    command = [sys.executable, "-c", CELLS, device, how]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["True () ()", "False ('out_of_bounds',) ()"], done.stderr


@pytest.mark.parametrize(
    ("how", "environment"), [("forked", {}), ("forked", {"TRITON_INTERPRET": "1"}), ("pickled", {})]
)
def test_a_triton_kernel_from_a_cell(how, environment):
    run_cells("cpu", how, **environment)


def test_a_new_process_gets_the_callers_variants_and_switches(tmp_path, monkeypatch):
    """A GPU's worker is started in this way."""
    monkeypatch.setattr(registry, "_added", {"sent"})
    monkeypatch.setitem(registry.registry(), "sent", None)  # It leaves the registry again after the test.
    topklab.register_variant("sent", lambda x, k: stable(-x, k))
    pinned = topklab.fork("atomic", folder=tmp_path / "fork").pin()

    def fn(x, k):
        if k == 2:
            ctypes.string_at(8)
        assert pinned in registry.pinned() and enabled_overrides()[0].device == "cpu"
        return topklab.topk(x, k, variant="sent")

    with topklab.override(device="cpu"):
        worker = Worker(fn, CPU, 60, pickled=True)
    values = torch.tensor([[3.0, 1.0, 2.0]])
    assert worker(Case(values, 2)).fault.detail.startswith("its process died of SIGSEGV")
    assert worker(Case(values, 1)).result.indices.tolist() == [[1]]
    worker.close()


def test_a_function_that_cannot_be_sent_is_checked_here_and_the_report_says_so(monkeypatch):
    monkeypatch.setattr(function, "Worker", lambda fn, device, timeout, pickled: Worker(fn, device, timeout, True))
    lock = threading.Lock()
    report = quick(lambda x, k: (lock, stable(x, k))[1])
    assert report.passed and "in your own process" in repr(report) and "cannot be pickled" in repr(report)


def test_too_little_is_no_pass():
    def narrow(x, k):
        if x.shape[1] > 270:
            raise NotImplementedError("rows are too long")
        return stable(x, k)

    report = topklab.check(narrow, device="cpu", trials=5)
    refused = sum(trial.status == "refused" for trial in report.trials)
    assert not report.passed and not report.failures and refused > 14
    assert repr(report).startswith(f"NOT PASSED: narrow refused {refused} of 28") and "too long" in repr(report)
    assert topklab.check(narrow, device="cpu", trials=5, accepts=lambda x, k: x.shape[1] <= 270).passed

    plan = topklab.explain(torch.empty(8, 128), 4, variant="register").plan
    assert not quick(functools.partial(topklab.topk, variant="register", plan=plan), accepts=None).passed

    report = quick("atomic", dtypes=torch.float16)
    assert not report.passed and repr(report).startswith("NOT CHECKED") and "not float16" in repr(report)


@pytest.mark.parametrize("isolate", [True, False])
@pytest.mark.parametrize(
    ("fn", "stand_ins", "words"),
    [
        ("radix", {("model", "radix")}, "CPU model of radix ran, and none of its kernels"),
        (functools.partial(topklab.topk, variant="unit"), {("model", "unit")}, "CPU model of unit ran"),
        (topklab.topk, {("twin", "topk")}, "plain torch operators"),
        (stable, set(), "stable is right"),
    ],
)
def test_the_verdict_says_what_ran(fn, stand_ins, words, isolate):
    report = quick(fn, shapes=[(2, 9, 3)], trials=0, isolate=isolate)
    assert report.passed and report.stand_ins == stand_ins and words in repr(report).partition("\n")[0]


@pytest.mark.parametrize(
    ("fn", "options", "word"),
    [
        (3, {}, "fn must"),
        ("nothing", {}, "unknown variant"),
        (stable, {"plan": 1}, "plan"),
        (stable, {"timeout": 0}, "timeout"),
    ],
)
def test_a_bad_argument_is_named(fn, options, word):
    with pytest.raises((TypeError, ValueError), match=word):
        topklab.check(fn, **options)


@pytest.mark.gpu
def test_a_triton_kernel_from_a_cell_on_a_gpu():
    run_cells("cuda", "as it comes")


@pytest.mark.gpu
def test_the_callers_context_outlives_an_illegal_address(tmp_path):
    kept = torch.arange(4, device="cuda")
    mine = topklab.fork("atomic", folder=tmp_path / "fork")
    mine.replace("  u64* winners = slots + k;", "  u64* winners = slots + k;\n  *(volatile int*)8 = 1;")
    report = topklab.check(mine, shapes=[(3, 500, 5), (1, 500, 5)], shrinks=2)
    assert report.kinds == ("error",) and report.stopped and "illegal" in repr(report) and not report.notes, report
    assert kept.sum().item() == 6
