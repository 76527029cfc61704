"""`topk_indices` against a stable sort of each window, by its twin, in the emulator and on a GPU."""

import dataclasses
import math
import random

import pytest
import torch

import topklab
from tests.inputs import KINDS, make
from topklab.core.device import H100
from topklab.core.keys import dtype_name, ordered_keys
from topklab.kernels.sieve.plan_types import BinnedRows, Sieve

# Small blocks, so that a window of a few thousand scores takes each of the kernel's four ways.
ALONE = BinnedRows(64, 16, stream=Sieve(64, 512, 7, 20))
CLUSTER = BinnedRows(64, 8, cluster=4, max_alone=300, prefetched_bytes=1024, stream=Sieve(64, 512, 7, 20, 4))


def expected_row(row, k, start=0, length=None, offset=0, pages=None, page_size=1):
    """In Python's integers, which cannot overflow. The empty slots are left out."""
    first = min(max(start, 0), len(row))
    end = len(row) if length is None else min(max(start + length, first), len(row))
    winners = ordered_keys(row[first:end], True).sort(descending=True, stable=True).indices[:k].tolist()
    shifted = [position + offset for position in winners]
    if pages is None:
        return shifted
    covered = len(pages) * page_size
    return [pages[q // page_size] * page_size + q % page_size if 0 <= q < covered else -1 for q in shifted]


def assert_right(place, scores, k, plan=None, page_size=1, **tensors):
    options = {"page_size": page_size, "plan": None if place.name == "twin" else plan}
    found = place.call(topklab.topk_indices, scores, k, **tensors, **options).cpu()
    assert found.dtype == torch.int32 and found.shape == (len(scores), k)
    names = {"starts": "start", "lengths": "length", "offsets": "offset", "page_table": "pages"}
    for number, row in enumerate(scores.cpu()):
        of_row = {names[name]: (each[number] if each.ndim else each).tolist() for name, each in tensors.items()}
        expected = expected_row(row, k, page_size=page_size, **of_row)
        filled, empty = found[number].split([len(expected), k - len(expected)])
        assert sorted(filled.tolist()) == sorted(expected), (number, of_row.get("start"), of_row.get("length"))
        assert (empty == -1).all()


@pytest.mark.sanitize
@pytest.mark.parametrize("plan", [ALONE, CLUSTER], ids=["alone", "cluster"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=dtype_name)
def test_every_kind_of_data_at_every_kind_of_length(place, plan, dtype):
    k = 40
    lengths = [0, k, k + 1, 257, 300, 301, 1024, 1025, 2048, 2049, 5000]
    scores = torch.cat([make(kind, (len(lengths), 5000), dtype) for kind in KINDS])
    lengths = torch.tensor(lengths * len(KINDS))
    assert_right(place, scores, k, plan, starts=torch.arange(len(scores)) % 7, lengths=lengths)


@pytest.mark.parametrize("plan", [ALONE, CLUSTER], ids=["alone", "cluster"])
def test_scores_that_defeat_the_sample_of_their_range(place, plan):
    normal = make("normal", (1000,))
    is_masked = torch.arange(1000) % 10 > 0
    rows = [normal * 1e-42, normal * 1e37, normal * 1e-5 + 1000, normal.relu() - 1, (normal * 9).exp()]
    rows += [normal.masked_fill(is_masked, mask) for mask in (-math.inf, -1e9, -6e4, 1e7, math.inf, math.nan)]
    for k in (1, 300, 999):
        assert_right(place, torch.stack(rows), k, dataclasses.replace(plan, stream=None), lengths=torch.tensor(1000))


@pytest.mark.parametrize("kind", ["normal", "few_values"])
def test_the_default_plan_at_the_size_of_sparse_attention(kernel_place, kind):
    lengths = torch.tensor([2049, 9000, 131072, 150000])
    assert_right(kernel_place, make(kind, (4, 150001)), 2048, starts=torch.tensor([0, 3, 17, 1]), lengths=lengths)


def test_nothing_outside_a_window_wins(place):
    starts, lengths = torch.tensor([1, 3, 999, 2501]), torch.tensor([77, 901, 3001, 2499], dtype=torch.int32)
    positions = torch.arange(5000)
    is_outside = (positions < starts[:, None]) | (positions >= (starts + lengths)[:, None])
    scores = make("normal", (4, 5000)).masked_fill(is_outside, 1e30)
    assert_right(place, scores, 40, CLUSTER, starts=starts, lengths=lengths)


def test_windows_are_cut_to_the_row(place):
    extremes = (-(2**63), -(2**63) + 9, -3, 0, 60, 64, 65, 2**32 + 1, 2**63 - 1)
    starts, lengths = torch.cartesian_prod(torch.tensor(extremes), torch.tensor((*extremes, 10))).T
    scores = make("normal", (len(starts), 64))
    assert_right(place, scores, 5, ALONE, starts=starts, lengths=lengths)
    assert_right(place, scores, 5, ALONE, starts=starts)


@pytest.mark.parametrize("n", [0, 64])
def test_k_above_the_width(place, n):
    assert_right(place, make("normal", (3, n)), 2048, BinnedRows(64, 16), lengths=torch.tensor([64, 0, 17]))


@pytest.mark.sanitize
@pytest.mark.parametrize("page_size", [1, 3, 64])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=dtype_name)
def test_offsets_and_a_page_table(place, page_size, dtype):
    """The table is the first columns of a wider one, and too narrow for the last two rows."""
    scores = make("normal", (6, 5000))
    lengths, offsets = torch.tensor([0, 9, 700, 5000, 5000, 900]), torch.tensor([5, 1, 130, 0, 2000, -450])
    wide = torch.randperm(6 * 6000, generator=torch.Generator().manual_seed(0)).view(6, -1).to(dtype).to(place.device)
    table = wide[:, : math.ceil(5000 / page_size)]
    assert_right(place, scores, 40, ALONE, page_size, lengths=lengths, offsets=offsets, page_table=table)
    assert_right(place, scores, 40, ALONE, page_size, lengths=lengths, page_table=wide[:, :0])
    assert_right(place, scores, 40, ALONE, lengths=lengths, offsets=offsets)


def test_the_largest_positions_of_a_table(place):
    offsets = torch.tensor([2**31 - 64, 2**30 - 30, 2**63 - 1, -(2**63)])
    table = torch.tensor([[1, 0, 0]] * 4)
    assert_right(place, make("normal", (4, 64)), 64, ALONE, 2**30 - 1, offsets=offsets, page_table=table)


@pytest.mark.sanitize
def test_an_offset_far_below_the_table_reads_no_page(place):
    """The low 32 bits of these offsets would lead far past the table's end."""
    offsets = torch.tensor([-(2**32) + 10**9, -(2**40) + 2**30, -(2**31) - 1, -(2**31)])
    table = torch.zeros(4, 8, dtype=torch.int32)
    tensors = {"lengths": torch.tensor(700), "offsets": offsets, "page_table": table}
    assert_right(place, make("normal", (4, 5000)), 40, ALONE, **tensors)


def test_segments_need_no_padding(place):
    bounds = torch.tensor([0, 3, 3, 2000, 2040, 5000])
    values = make("few_values", (5000,))
    assert_right(place, values.expand(5, -1), 16, CLUSTER, starts=bounds[:-1], lengths=bounds.diff())


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64], ids=dtype_name)
def test_other_dtypes_and_strides(quick_place, dtype):
    assert_right(
        quick_place, make("normal", (700, 5), dtype).T, 20, lengths=torch.tensor([1, 20, 21, 300, 700]).short()
    )


def test_out_is_filled_and_returned(quick_place):
    scores = make("normal", (3, 500)).to(quick_place.device)
    out = torch.full((3, 16), 7, dtype=torch.int32, device=scores.device)
    for target in (out[:, ::2], out.view(-1)[:24].view(3, 8)):
        assert topklab.topk_indices(scores, 8, out=target) is target
        assert torch.equal(target.sort().values.long(), scores.topk(8).indices.sort().values)
    assert (out[2, 1::2] == 7).all()


@pytest.mark.parametrize("k", [50, 2048])
def test_deterministic_algorithms_give_the_winners_in_order(quick_place, k):
    scores = make("normal", (3, 5000))
    torch.use_deterministic_algorithms(True)
    try:
        found = quick_place.call(topklab.topk_indices, scores, k)
    finally:
        torch.use_deterministic_algorithms(False)
    assert torch.equal(found.cpu().long(), scores.sort(descending=True, stable=True).indices[:, :k])


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(6))
def test_random_calls_under_the_default_plans(seed):
    rng = random.Random(seed)
    dtype = (torch.float32, torch.bfloat16, torch.float32)[seed % 3]
    pools = {kind: make(kind, (1 << 20,), dtype).repeat(32).cuda() for kind in KINDS}
    for _ in range(25):
        n = round(2 ** rng.uniform(5, 21))
        rows = round(2 ** rng.uniform(0, min(10, 25 - math.log2(n))) - 0.5)
        k = min(rng.choice((1, 20, 512, 2048, 2048, 9000)), 2 * n)
        scores = pools[rng.choice(KINDS)][: rows * n].view(rows, n)
        starts = (torch.rand(rows, device="cuda") ** 9 * n).int()
        lengths = (torch.rand(rows, device="cuda") ** rng.choice((0, 1, 5)) * n).long()
        found = topklab.topk_indices(scores, k, starts=starts, lengths=lengths)

        positions = torch.arange(n, device="cuda") - starts[:, None]
        is_inside = (positions >= 0) & (positions < lengths[:, None])
        keys = ordered_keys(scores, True).long().where(is_inside, -(2**62))
        winners = keys.sort(descending=True, stable=True).indices[:, :k]
        expected = torch.nn.functional.pad(
            positions.where(is_inside, -1).gather(1, winners), (0, max(k - n, 0)), value=-1
        )
        assert torch.equal(found < 0, expected < 0), (rows, n, k)
        assert torch.equal(found.sort().values.long(), expected.sort().values), (rows, n, k)


@pytest.mark.gpu
def test_a_graph_follows_new_lengths():
    scores, lengths = make("normal", (2, 131072)).cuda(), torch.zeros(2, dtype=torch.int32, device="cuda")
    topklab.topk_indices(scores, 2048, lengths=lengths)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        found = topklab.topk_indices(scores, 2048, lengths=lengths)
    for length in (2048, 4000, 30000, 131072):
        lengths.fill_(length)
        graph.replay()
        assert sorted(found[1].tolist()) == sorted(expected_row(scores[1].cpu(), 2048, length=length))


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"k": 11}, RuntimeError, "k out of range"),
        ({"k": -1, "lengths": torch.ones(4).int()}, RuntimeError, "k out of range"),
        ({"k": 2.0}, TypeError, "k must be an int"),
        ({"starts": 3}, TypeError, "starts must be an integer tensor"),
        ({"lengths": torch.ones(4)}, TypeError, "lengths must be an integer tensor"),
        ({"offsets": torch.ones(3).int()}, RuntimeError, "offsets needs one entry per row of scores"),
        ({"page_table": torch.ones(4).int()}, RuntimeError, r"page_table needs a row .* \(4, pages\)"),
        ({"page_table": torch.ones(4, 2).int(), "page_size": 0}, ValueError, "page_size must be at least 1"),
        ({"page_size": 64}, ValueError, "there is no page_table"),
        ({"out": torch.zeros(4, 2).long()}, RuntimeError, "out must be torch.int32"),
        ({"scores": torch.zeros(4, 10).int()}, NotImplementedError, "cannot rank torch.int32"),
    ],
    ids=str,
)
def test_a_bad_argument_is_named(keywords, error, message):
    with pytest.raises(error, match=message):
        topklab.topk_indices(**{"scores": torch.zeros(4, 10), "k": 2} | keywords)


def test_a_plan_that_cannot_run_is_refused():
    scores = torch.empty(4, 50000, device="meta")
    edits = {
        "threads must be": {"threads": 100},
        "hold max_alone": {"max_alone": 9999},
        "must cover the row": {"stream": None},
    }
    for message, edit in edits.items():
        with pytest.raises(topklab.UnsupportedError, match=message):
            topklab.topk_indices.explain(scores, 20, plan=dataclasses.replace(ALONE, **edit), device=H100)
