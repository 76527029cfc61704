"""The default engine on inputs too large for a CPU sort. The reference is a stable sort of integer keys on the GPU."""

import pytest
import torch

import topklab
from topklab.core.keys import bits_of, ordered_keys
from topklab.kernels.sieve.plan_types import ShortRows, Transposed

pytestmark = pytest.mark.gpu


def random(shape, dtype=torch.float32):
    x = torch.randn(shape, device="cuda", generator=torch.Generator("cuda").manual_seed(0))
    return x.to(dtype) if dtype.is_floating_point else (x * 30).to(dtype)


def assert_stable_top(result, x, k, dim=-1, sorted=True):
    expected = ordered_keys(x).sort(dim=dim, descending=True, stable=True).indices.narrow(dim, 0, k)
    indices = result.indices.long()
    assert (
        torch.equal(indices, expected) if sorted else torch.equal(indices.sort(dim).values, expected.sort(dim).values)
    )
    assert torch.equal(bits_of(result.values), bits_of(x).gather(dim, indices))


@pytest.mark.parametrize("sorted", [True, False])
@pytest.mark.parametrize(
    ("shape", "k", "dim", "dtype"),
    [
        ((70001, 250), 32, 1, torch.float32),
        ((3001, 20001), 700, 1, torch.bfloat16),
        ((700, 70001), 4096, 1, torch.float32),
        ((1, 2**26 + 3), 1024, 1, torch.float32),
        ((3, 2**24 + 3), 70000, 1, torch.float16),
        ((1, 2**23 + 1), 2**23 + 1, 1, torch.float64),
        ((500, 20000), 10000, 1, torch.int8),
        ((4099, 9001), 8, 0, torch.float32),
        ((2**20 + 1, 40), 100, 0, torch.float32),
        ((2**23, 3), 5000, 0, torch.float32),
        ((5000, 3000), 400, 0, torch.int64),
        ((4099, 3001), 1500, 0, torch.float32),
        ((7, 9001, 333), 5000, 1, torch.bfloat16),
        ((3, 2**18 - 5), 100, 1, torch.float32),
        ((9001, 2133), 1732, 1, torch.int8),
        ((2, 2**24 + 1), 2**23, 1, torch.bfloat16),
        ((1, 2**26 + 3), 2**20, 1, torch.float32),
        ((2**19 + 1, 35), 300000, 0, torch.float16),
        ((2**19 + 1, 13), 300000, 0, torch.float16),
    ],
    ids=str,
)
def test_results_and_scratch_memory(shape, k, dim, dtype, sorted):
    x = random(shape, dtype)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]
    result = topklab.topk(x, k, dim, sorted=sorted, index_dtype=torch.int32)
    output = result.values.nbytes + result.indices.nbytes
    scratch = torch.cuda.memory_stats()["requested_bytes.all.peak"] - before - output
    assert scratch < 0.05 * x.nbytes + 8 * output + 2**21
    assert_stable_top(result, x, k, dim, sorted)


@pytest.mark.parametrize("levels", [1, 3, 30])
@pytest.mark.parametrize(("rows", "n", "k"), [(10**5, 128, 4), (10**5, 256, 8), (50000, 1000, 32), (20000, 2500, 70)])
def test_events_that_are_rare_per_row(rows, n, k, levels):
    x = (random((rows, n)) * levels).round()
    assert_stable_top(topklab.topk(x, k), x, k)


@pytest.mark.huge
@pytest.mark.parametrize(("k", "step"), [(8, 1), (6000, 1), (8, 2)])
def test_positions_past_32_unsigned_bits(k, step):
    x = torch.zeros(2**32 + 4096, dtype=torch.uint8, device="cuda")[::step]
    winners = len(x) - torch.tensor([1, 3000, 77, 2**31, 5], device="cuda")
    x[winners] = torch.tensor([9, 8, 7, 6, 5], dtype=x.dtype, device="cuda")
    zeros = torch.arange(k + 5, device="cuda")
    assert torch.equal(topklab.topk(x, k).indices, torch.cat([winners, zeros[~torch.isin(zeros, winners)]])[:k])


@pytest.mark.huge
def test_more_winners_than_32_signed_bits_count():
    x, k = torch.zeros(2**31 + 4096, dtype=torch.uint8, device="cuda"), 2**31 + 9
    x[-2], x[7] = 9, 1
    values, indices = topklab.topk(x, k)
    assert indices[:10].tolist() == [len(x) - 2, 7, 0, 1, 2, 3, 4, 5, 6, 8] and values[:3].tolist() == [9, 1, 0]
    assert indices[-1] == k - 2 and (indices[9 :: 2**10].diff() == 2**10).all()


@pytest.mark.huge
def test_a_transposed_copy_whose_offsets_pass_32_bits():
    x = torch.zeros(1024, 2**22 + 8, dtype=torch.uint8, device="cuda")
    x[700, -1], x[1023, -2] = 5, 6
    values, indices = topklab.topk(x, 2, 0, plan=Transposed(ShortRows(32, 32, 1)))
    assert indices[:, -3:].tolist() == [[0, 1023, 700], [1, 0, 0]] and values[0, -3:].tolist() == [0, 6, 5]


@pytest.mark.huge
def test_rows_whose_offsets_pass_32_bits():
    x = torch.zeros(2**22 + 8, 1024, dtype=torch.uint8, device="cuda")
    x[-1, 700], x[-2, 3] = 5, 6
    assert topklab.topk(x, 1).indices[-3:, 0].tolist() == [0, 3, 700]
    assert topklab.topk(x.view(-1, 8192), 1).indices[-2:, 0].tolist() == [0, 6 * 1024 + 3]
    assert topklab.topk(x, 1, dim=0).indices[0, [0, 3, 700]].tolist() == [0, len(x) - 2, len(x) - 1]


def test_it_ends_beside_large_matmuls():
    x, a = random((64, 10**6)), random((8192, 8192), torch.bfloat16)
    all_rows = [1, 2, 3, 8, 17, 33, 64]
    for rows in all_rows:
        topklab.topk(x[:rows], 1024)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(30):
            a @ a
    results = [topklab.topk(x[:rows], 1024) for rows in all_rows]
    torch.cuda.synchronize()
    for rows, result in zip(all_rows, results, strict=True):
        assert_stable_top(result, x[:rows], 1024)


def test_a_call_waits_for_the_kernel_that_makes_its_input():
    """The kernels launch early, so each must hold back until the one before it has ended."""
    x = random((8, 2**20))
    chains = []
    for _ in range(20):
        chain = [x]
        for k in (30000, 2000, 200, 8):
            chain.append(topklab.topk(chain[-1], k, sorted=k == 8).values)
        chains.append(chain[-1])
    assert (torch.stack(chains) == x.topk(8).values).all()


@pytest.mark.parametrize(
    ("shape", "k", "dim"), [((9, 200), 8, 1), ((9, 2**21), 8, 1), ((2, 50000), 5000, 1), ((900, 64), 4, 0)]
)
def test_a_call_never_waits_for_the_device(shape, k, dim):
    x, lengths = random(shape), torch.full((shape[1 - dim],), 150, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):  # also the first call, which loads the kernels
        result = topklab.topk(x, k, dim, lengths=lengths)
    lengths.fill_(shape[dim])
    graph.replay()
    assert_stable_top(result, x, k, dim)
