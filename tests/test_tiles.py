"""The shared Triton pieces: in the interpreter, compiled for sm_90, and on a GPU."""

from contextlib import nullcontext

import pytest
import torch
import triton
import triton.language as tl

from tests.inputs import make
from tests.oracle import expected_indices
from tests.triton_support import compiled_for, interpreted
from topklab.core.keys import DTYPES, dtype_name, ordered_keys
from topklab.kernels import tiles
from topklab.kernels.tile_entries import entry_bits

ROWS, COLUMNS = 4, 16


@triton.jit(do_not_specialize=["n", "largest"])
def top_of_rows(x, keys, indices, scratch, n, largest, K: tl.constexpr, BITS: tl.constexpr):
    rows = tl.arange(0, 4)[:, None]
    best = tiles.empty([4, K], BITS)
    for start in range(0, n, 16):
        columns = start + tl.arange(0, 16)[None, :]
        block = tiles.ordered_keys(tl.load(x + rows * n + columns, columns < n), largest)
        best = tiles.merge(best, tiles.pack(block, columns, columns < n, BITS))
    slots = rows * K + tl.arange(0, K)[None, :]
    tiles.store_entries(scratch + slots, 4 * K, best, rows < 4)
    tl.debug_barrier()
    best = tiles.load_entries(scratch + slots, 4 * K, rows < 4, BITS)
    tl.store(keys + slots, tiles.keys_of(best))
    tl.store(indices + slots, tiles.indices_of(best))


def run(x, k, largest, bits):
    keys, indices = (torch.zeros(ROWS, k, dtype=torch.int64, device=x.device) for _ in range(2))
    scratch = torch.zeros(2, ROWS, k, dtype=torch.int32 if bits == 32 else torch.int64, device=x.device)
    top_of_rows[(1,)](x, keys, indices, scratch, x.shape[1], int(largest), k, bits, num_warps=1)
    return keys.cpu(), indices.cpu()


def assert_stable_top(device, dtype, n, k, bits):
    x = torch.cat([make(kind, (1, n), dtype) for kind in ("specials", "any_bits", "few_values", "equal")])
    for largest in (True, False):
        with interpreted() if device == "cpu" else nullcontext():
            keys, indices = run(x.to(device), k, largest, bits)
        expected = expected_indices(x, k, largest)
        assert torch.equal(indices[:, :n], expected) and (indices[:, n:] == -1).all()
        assert torch.equal(keys[:, :n], ordered_keys(x, largest).gather(1, expected).long())


@pytest.mark.parametrize("dtype", DTYPES, ids=dtype_name)
def test_tiles_rank_every_dtype_as_core_keys(device, dtype):
    assert_stable_top(device, dtype, 15, 16, entry_bits(dtype, 15))


@pytest.mark.parametrize("bits", [32, 64, 128])
@pytest.mark.parametrize("k", [1, 4])
def test_tiles_merge_into_a_running_top(device, k, bits):
    assert_stable_top(device, torch.int16, 37, k, bits)


def test_entries_widen_before_an_index_is_all_ones():
    assert [entry_bits(torch.float16, n) for n in (2**16 - 1, 2**16, 2**32 - 1, 2**32)] == [32, 64, 64, 128]


@pytest.mark.parametrize(("dtype", "k"), [(torch.bfloat16, 1), (torch.float64, 2)], ids=str)
def test_tiles_compile_after_the_interpreter_ran(dtype, k):
    assert_stable_top("cpu", dtype, 5, k, entry_bits(dtype, 5))
    with compiled_for(90) as kernels:
        run(make("normal", (ROWS, 5), dtype), k, True, entry_bits(dtype, 5))
    assert kernels[0].asm["cubin"].startswith(b"\x7fELF")
