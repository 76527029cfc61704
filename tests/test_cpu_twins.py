"""The operators' twins in plain torch, which serve CPU tensors: exact, and no trap in time or memory."""

import itertools
import math
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch

from tests import inputs
from tests.oracle import assert_topk
from topklab.core.keys import DTYPES, bits_of, dtype_name
from topklab.kernels.reduce import model
from topklab.kernels.reduce.plan_types import Instruction
from topklab.lab.studies.cpu.cases import DATA
from topklab.lab.studies.cpu.recording import best_seconds
from topklab.ops.extremes import twin as extremes
from topklab.ops.topk import twin
from topklab.ops.topk.twin import stable_topk

FLOATS = [dtype for dtype in DTYPES if dtype.is_floating_point]
BOTH = (True, False)
# rows, n, k
SHAPES = {
    "small enough to sort": (3, 40, 7),
    "k=1": (30, 100, 1),
    "nth_element": (70, 130, 5),
    "partial_sort": (5, 700, 9),
    "k=n/2": (4, 600, 300),
    "k=n": (4, 300, 300),
    "narrowed": (8, 8192, 8),
    "narrowed, with a tail": (7, 9473, 3),
    "narrowed twice": (1, 140001, 1),
}


def check(x, k, dim=-1, largest=True, sorted=True, lengths=None):
    before = bits_of(x).clone()
    result = stable_topk(x, k, dim % x.ndim, largest, sorted, lengths)
    assert_topk(result, x, k, dim, largest, sorted, lengths)
    assert torch.equal(bits_of(x), before)
    for tensor in result:
        assert tensor.is_contiguous() and tensor.untyped_storage().nbytes() == tensor.nbytes
        assert tensor.untyped_storage().data_ptr() != x.untyped_storage().data_ptr()


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dtype", DTYPES, ids=dtype_name)
def test_topk_is_a_stable_sort(dtype, shape):
    rows, n, k = SHAPES[shape]
    kinds = inputs.KINDS if dtype == torch.float32 or rows * n < 10000 else ("few_values", "any_bits", "specials")
    for kind, largest in itertools.product(kinds, BOTH):
        x = inputs.make(kind, (rows, n), dtype)
        for sorted in BOTH:
            check(x, k, largest=largest, sorted=sorted)


@pytest.mark.parametrize("dtype", FLOATS, ids=dtype_name)
@pytest.mark.parametrize("kind", ["specials", "few_values", "equal"])
def test_a_few_tied_rows_among_clean_ones(kind, dtype):
    x = torch.stack([torch.randperm(200) for _ in range(60)]).to(dtype)
    x[[3, 41, 59]] = inputs.make(kind, (3, 200), dtype)
    x[7, [150, 20]] = 500  # a tie among the winners alone
    x[8, [150, 20]] = -500
    x[9, 5] = math.nan
    for k, largest, sorted in itertools.product((1, 2, 6, 100), BOTH, BOTH):
        check(x, k, largest=largest, sorted=sorted)


def test_the_last_elements_of_a_narrowed_row_can_win():
    x = inputs.make("normal", (8, 9001))
    x[:, -1], x[:, -2] = 9, -9
    x[0, 100], x[1, 100] = 9, -9
    for largest in BOTH:
        check(x, 3, largest=largest)


@pytest.mark.parametrize("max_rows", [1, 4, 13, 1000])
@pytest.mark.parametrize("kind", ["normal", "specials"])
def test_any_axis_and_strides_in_batches_of_any_size(kind, max_rows, monkeypatch):
    monkeypatch.setattr(twin, "_rows_per_batch", lambda elements, n, _least: max_rows)
    x = inputs.make(kind, (5, 6, 200))
    for view in (x, x.permute(2, 0, 1), x[1:, ::2, 3::3], x[:1, :, :90].expand(3, -1, -1), x[0, 0], x[0, :, :1]):
        for dim, n in enumerate(view.shape):
            lengths = torch.randint(-1, n + 2, view.select(dim, 0).shape)
            check(view, min(n, 4), dim)
            check(view, min(n, 4), dim, largest=False, lengths=lengths)


@pytest.mark.parametrize("dtype", DTYPES, ids=dtype_name)
@pytest.mark.parametrize(("n", "k"), [(50, 1), (300, 20), (300, 300), (11000, 5)])
def test_ragged_rows(n, k, dtype):
    for kind, largest, sorted in itertools.product(("normal", "specials"), BOTH, BOTH):
        x = inputs.make(kind, (7, n), dtype)
        for lengths in ([-3, 0, 1, k, n // 2, n, 2**40], [0] * 7, [n - 1] * 7):
            check(x, k, largest=largest, sorted=sorted, lengths=torch.tensor(lengths))
    check(x, k, lengths=torch.arange(7, dtype=torch.uint8) * 40)


def test_several_threads():
    torch.set_num_threads(3)
    try:
        for kind, k in itertools.product(("normal", "few_values"), (4, 700)):
            check(inputs.make(kind, (100, 2000)), k)
    finally:
        torch.set_num_threads(1)


def first_best(x, largest, dim):
    """The index that max or min must give, from a stable sort."""
    numbers = x.to(torch.uint8) if x.dtype == torch.bool else x
    order = numbers.sort(dim=dim, descending=largest, stable=True).indices.narrow(dim, 0, 1)
    nans = x.isnan().to(torch.uint8).sort(dim=dim, descending=True, stable=True)
    return torch.where(nans.values.narrow(dim, 0, 1) == 1, nans.indices.narrow(dim, 0, 1), order)


def assert_whole_value(x, largest):
    flat = x.flatten()
    keys = flat.to(torch.uint8) if x.dtype == torch.bool else flat
    keys = model._keys(Instruction(True, True, False, False), keys, largest)
    value = extremes.whole_value(x, largest)
    assert value.dtype == x.dtype and torch.equal(bits_of(value), bits_of(flat)[keys.argmax()])


@pytest.mark.parametrize("dtype", [*DTYPES, torch.bool], ids=dtype_name)
@pytest.mark.parametrize("largest", BOTH)
def test_extremes(dtype, largest):
    for kind in inputs.KINDS:
        dense = inputs.make(kind, (5, 3, 300)) > 0 if dtype == torch.bool else inputs.make(kind, (5, 3, 300), dtype)
        for x in (dense, dense.permute(2, 0, 1)[::2], dense[:, :1, :2]):
            for dim, keepdim in itertools.product(range(3), BOTH):
                indices = first_best(x, largest, dim)
                values = bits_of(x).gather(dim, indices)
                if not keepdim:
                    values, indices = values.squeeze(dim), indices.squeeze(dim)
                got = extremes.extreme_along(x, largest, dim, keepdim, True)
                assert got[0].dtype == dtype and torch.equal(bits_of(got[0]), values) and torch.equal(got[1], indices)
                got = extremes.extreme_along(x, largest, dim, keepdim, False)
                assert got[0] is None and torch.equal(got[1], indices)
            assert extremes.whole_position(x, largest) == first_best(x.flatten(), largest, 0)
            assert_whole_value(x, largest)


@pytest.mark.parametrize("dtype", FLOATS, ids=dtype_name)
@pytest.mark.parametrize("largest", BOTH)
def test_the_whole_value_of_each_pair_of_special_values(dtype, largest):
    specials = inputs.specials(dtype)
    for pair in itertools.product(range(len(specials)), repeat=2):
        assert_whole_value(bits_of(specials)[list(pair)].view(dtype), largest)
    for x in specials:
        assert_whole_value(x, largest)
        value, index = extremes.extreme_along(x, largest, 0, False, True)
        assert torch.equal(bits_of(value), bits_of(x)) and index.shape == () and index == 0


@pytest.mark.parametrize("last", [1.0, -0.0, -2.0, math.nan, -math.nan])
def test_the_minimum_of_a_large_rectified_tensor(last):
    x = torch.randn(1 << 20).abs().round()
    x[-1] = last
    assert_whole_value(x, largest=False)


@pytest.mark.parametrize("kind", ["normal", "few_values", "specials"])
def test_a_copy_on_write_input_stays_shared(kind):
    for rows, n, k in SHAPES.values():
        x = torch._lazy_clone(inputs.make(kind, (rows, n)))
        for largest in BOTH:
            stable_topk(x, k, 1, largest, True, None)
            stable_topk(x, k, 1, largest, False, torch.arange(rows) * n // 2)
            stable_topk(x, 1, 0, largest, True, None)
            extremes.extreme_along(x, largest, 1, False, True)
            extremes.extreme_along(x, largest, 0, False, False)
            extremes.whole_position(x, largest)
            extremes.whole_value(x, largest)
        assert torch._C._is_cow_tensor(x)


MEMORY = """
import re, torch
from pathlib import Path
from topklab.ops.topk.twin import stable_topk

def status(field):
    return 1024 * int(re.search(field + r":\\s+(\\d+)", Path("/proc/self/status").read_text())[1])

def peak(call):
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = status("VmRSS")
    call()
    return status("VmHWM") - before

torch.set_num_threads(1)
for rows, n, k, dim in [(32, 151936, 50, 1), (32768, 128, 4, 1), (2048, 2048, 64, 0), (1, 2**22, 100, 1),
                        (1, 2**21, 2**21 // 3, 1)]:
    normal = torch.randn(rows, n)
    for x in (normal, normal.round(), normal.bfloat16(), torch.ones_like(normal)):
        stable_topk(x[:, :70000], min(k, 100), dim, True, True, None)  # loading torch's code counts as memory too
        ours, theirs = peak(lambda: stable_topk(x, k, dim, True, True, None)), peak(lambda: x.topk(k, dim))
        # Where k is small against a very long row, torch's own 16 bytes an element are no excuse.
        allowed = x.nbytes if k <= 100 else x.nbytes + theirs
        assert ours <= allowed, (rows, n, k, ours, theirs)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_topk_takes_at_most_one_input_of_extra_memory():
    # With a fixed threshold, glibc returns every large block when it is freed, so one case cannot hide the next.
    environment = os.environ | {"MALLOC_MMAP_THRESHOLD_": "65536"}
    command = [sys.executable, "-c", MEMORY]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


# The limits are twice the targets, so that a busy machine passes and a change of algorithm does not.
@pytest.mark.parametrize(("data", "limit"), [("Normal fp32", 3), ("All equal", 8), ("Normal bf16", 8)])
@pytest.mark.parametrize(("rows", "n", "k"), [(16, 151936, 50), (8192, 128, 2), (256, 4096, 64), (1, 2**17, 2**16)])
def test_topk_is_not_far_slower_than_torch(rows, n, k, data, limit):
    x = DATA[data](torch.randn(rows, n))
    ours, theirs = best_seconds(partial(stable_topk, x, k, 1, True, True, None), partial(x.topk, k))
    assert ours < limit * theirs


def test_extremes_are_not_far_slower_than_torch():
    x = torch.randn(1024, 4096)
    for ours, theirs in (
        (partial(extremes.extreme_along, x, True, 1, False, False), partial(x.argmax, 1)),
        (partial(extremes.extreme_along, x, False, 1, False, True), partial(x.min, 1)),
        (partial(extremes.whole_value, x, True), x.max),
    ):
        our_seconds, their_seconds = best_seconds(ours, theirs)
        assert our_seconds < 2.4 * their_seconds
