"""topklab.topk_chunks."""

import itertools
import weakref

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import topklab
from tests.inputs import KINDS, make
from tests.oracle import assert_topk
from topklab.core.keys import DTYPES


@given(
    st.lists(st.integers(0, 12), min_size=1, max_size=6),
    st.sampled_from(KINDS),
    st.sampled_from(DTYPES),
    st.sampled_from([0, 1, -1]),
    st.booleans(),
    st.data(),
)
def test_chunks_give_the_result_of_one_call(sizes, kind, dtype, dim, largest, data):
    x = make(kind, (2, 3, sum(sizes) + 1), dtype)[..., 1:].movedim(-1, dim)
    k = data.draw(st.integers(0, sum(sizes)))
    assert_topk(topklab.topk_chunks(iter(x.split(sizes, dim)), k, dim, largest), x, k, dim, largest)


@pytest.mark.parametrize("largest", [True, False])
def test_chunks_that_refill_one_buffer(device, largest):
    x = make("specials", (3, 4000), torch.float16).to(device)
    buffer = x.new_empty(3, 500)
    assert_topk(topklab.topk_chunks(map(buffer.copy_, x.split(500, 1)), 700, 1, largest), x, 700, 1, largest)


def test_a_chunk_is_dropped_before_the_next_is_made():
    alive = weakref.WeakSet()

    def new_chunk(number):
        assert not alive
        alive.add(chunk := torch.full((4,), number))
        return chunk

    assert topklab.topk_chunks(map(new_chunk, range(3)), 5).indices.tolist() == [8, 9, 10, 11, 4]


def test_chunks_of_a_read_only_mapped_file(device, tmp_path):
    x = make("few_values", (5000, 3))
    np.save(tmp_path / "x.npy", x.numpy())
    pieces = np.array_split(np.load(tmp_path / "x.npy", mmap_mode="r"), 7)
    assert_topk(topklab.topk_chunks(pieces, 20, 0, device=device), x.to(device), 20, 0)
    assert_topk([torch.from_numpy(array) for array in topklab.topk_chunks(pieces, 20, 0)], x, 20, 0)


def test_chunks_pass_gradients_on():
    x = torch.tensor([1.0, 5, 2, 5, 4], requires_grad=True)
    (topklab.topk_chunks(x.split(2), 3).values * torch.tensor([1, 2, 3])).sum().backward()
    assert x.grad.tolist() == [0, 1, 0, 2, 3]


@pytest.mark.parametrize(
    ("chunks", "k", "error", "words"),
    [
        ([], 1, ValueError, "no chunks"),
        (torch.ones(2, 3), 1, TypeError, "not a single one"),
        ([[1.0]], 1, TypeError, "not list"),
        ([torch.tensor(1.0)], 1, ValueError, "one dimension"),
        ([torch.ones(2)], -1, RuntimeError, "out of range"),
        ([torch.ones(2)] * 2, 5, RuntimeError, "has 4 elements"),
        ([torch.ones(2), torch.ones(2).half()], 1, ValueError, "index 2 is torch.float16"),
        ([torch.ones(2), np.ones(2, "float32")], 1, ValueError, "numpy.float32"),
        ([torch.ones(2, 3), torch.ones(3, 3)], 1, ValueError, r"shape \(3, \*\)"),
    ],
)
def test_bad_chunks_are_refused(chunks, k, error, words):
    with pytest.raises(error, match=words):
        topklab.topk_chunks(chunks, k)


@pytest.mark.gpu
def test_chunks_past_32_bit_indices_take_the_memory_of_one():
    size, count = 1 << 26, 70
    last = torch.zeros(size, dtype=torch.float16)
    last[-3:] = 1
    chunks = (torch.zeros(size, dtype=torch.float16, device="cuda") for _ in range(count - 1))
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    indices = topklab.topk_chunks(itertools.chain(chunks, [last]), 5, device="cuda").indices
    assert indices.tolist() == [*range(size * count - 3, size * count), 0, 1]
    assert torch.cuda.max_memory_allocated() - before < 1.1 * last.nbytes


@pytest.mark.gpu
def test_chunks_of_cupy_arrays_on_its_stream():
    cupy = pytest.importorskip("cupy")
    x = make("specials", (3, 4000), torch.float16)
    with cupy.cuda.Stream(non_blocking=True):
        result = topklab.topk_chunks((cupy.asarray(part.numpy()) for part in x.split(500, 1)), 700)
        assert_topk([torch.from_numpy(array.get()) for array in result], x, 700)
