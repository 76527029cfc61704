"""Seeded random calls against a stable sort of integer keys, and a long run beside other work. See --cases."""

import functools
import itertools
import math
import random

import pytest
import torch

import topklab
from tests.inputs import KINDS, make
from tests.oracle import expected_indices, filler_of
from tests.windows_reference import expected_in_windows, translated
from topklab.core.keys import DTYPES, bits_of, dtype_name, ordered_keys
from topklab.core.problem import describe
from topklab.kernels.sieve.plan_types import Columns, Transposed
from topklab.kernels.sieve.transposed_problem import contiguous_copy
from topklab.kernels.sieve.variants import SIEVE
from topklab.runtime.devices import device_of

MOST_KERNELS = 80  # per dtype and direction: compiling takes far longer than running
POOL = 1 << 20  # elements of each kind, of which every input is a view


@functools.lru_cache(maxsize=2 * len(KINDS))
def pool_of(kind, dtype):
    return make(kind, (POOL,), dtype)


def log_uniform(rng, most):
    return min(most, int(math.exp(rng.uniform(0, math.log(most + 1)))))


def random_view(rng, pool):
    """Up to three dimensions in any memory order, some with gaps or steps, at any alignment."""
    n = log_uniform(rng, POOL // 8)
    shape = [log_uniform(rng, min(300, math.isqrt(POOL // 8 // n) ** rng.choice((1, 2))))]
    shape += [log_uniform(rng, min(40, POOL // 8 // (n * shape[0]))) for _ in range(rng.randrange(2))]
    dim = rng.randrange(len(shape) + 1)
    shape.insert(dim, n)
    order = sorted(range(len(shape)), key=lambda d: rng.random() - (d == dim) * 0.5)
    strides, extent = [0] * len(shape), rng.choice((1, 1, 1, 2))
    for d in order:
        strides[d], extent = extent, extent * shape[d] + (d == order[0]) * rng.choice((0, 0, 1))
    return pool.as_strided(shape, strides, rng.randrange(POOL - extent) & -rng.choice((1, 16))), dim


def plan_for_large_inputs(problem, device):
    """The planner keeps these two families to strided inputs that are larger than those of this test."""
    return Columns(8) if problem.k <= 32 else Transposed(SIEVE.plan(contiguous_copy(problem), device))


def random_cases(rng, pools, largest):
    """Without end. Once MOST_KERNELS are compiled, a draw that needs yet another is passed over."""
    kernels, device = set(), device_of(pools["normal"].device)
    while True:
        kind = rng.choice(KINDS)
        x, dim = random_view(rng, pools[kind])
        k, in_order = log_uniform(rng, x.shape[dim]), rng.random() < 0.5
        problem = describe(x, k, dim, largest, in_order)
        plan = plan_for_large_inputs(problem, device) if problem.strides.axis != 1 and rng.random() < 0.3 else None
        needed = set(SIEVE.sources(problem, plan or SIEVE.plan(problem, device), False))
        if len(kernels) < MOST_KERNELS or needed <= kernels:
            kernels |= needed
            yield kind, x, k, dim, in_order, plan


def differs(x, k, dim, largest, in_order, plan):
    """A device scalar, so that many cases can be in flight."""
    values, indices = topklab.topk(x, k, dim, largest, in_order, plan=plan)
    expected = ordered_keys(x, largest).sort(dim=dim, descending=True, stable=True).indices.narrow(dim, 0, k)
    own_bits = bits_of(x).gather(dim, indices.clamp(0, x.shape[dim] - 1))
    if not in_order:
        indices, expected = indices.sort(dim).values, expected.sort(dim).values
    return (indices != expected).any() | (bits_of(values) != own_bits).any()


@pytest.mark.parametrize("dtype", DTYPES, ids=dtype_name)
@pytest.mark.parametrize("largest", [True, False], ids=["largest", "smallest"])
@pytest.mark.gpu
def test_differential(request, dtype, largest):
    rng = random.Random(f"{dtype} {largest}")
    pools = {kind: make(kind, (POOL,), dtype).cuda() for kind in KINDS}
    cases, outcomes = [], []
    count = math.ceil(request.config.getoption("--cases") / (2 * len(DTYPES)))
    for kind, x, k, dim, in_order, plan in itertools.islice(random_cases(rng, pools, largest), count):
        cases.append((kind, tuple(x.shape), x.stride(), x.storage_offset(), k, dim, in_order, plan))
        outcomes.append(differs(x, k, dim, largest, in_order, plan))
    assert [case for case, wrong in zip(cases, torch.stack(outcomes).tolist(), strict=True) if wrong] == []


# The dtype, `largest` and `magnitude` of the calls with windows. Each has kernels of its own.
ORDERS = [
    pytest.param(*order, id=f"{dtype_name(order[0])}-{'largest' if order[1] else 'smallest'}{'-magnitude' * order[2]}")
    for order in (
        (torch.float32, True, False),
        (torch.bfloat16, True, True),
        (torch.float32, False, True),
        (torch.int64, True, True),
    )
]
MOST_WINDOW_KERNELS = 16  # for each of those
LARGE = 1 << 25  # elements
LARGE_SHAPES = ((1, LARGE, 1 << 16), (2, LARGE // 2, 100), (256, LARGE // 256, 2048), (1 << 14, LARGE >> 14, 32))


def random_windows(rng, rows, n, k):
    """Most lie within the row, at any alignment. Some are about k long, and some reach past one of its ends."""
    starts = [rng.choice((0, 1, log_uniform(rng, n), rng.randrange(n), -log_uniform(rng, n))) for _ in range(rows)]
    lengths = [rng.choice((n, n, rng.randrange(n), log_uniform(rng, n), k + rng.randrange(-2, 3))) for _ in range(rows)]
    return torch.tensor(starts), torch.tensor(lengths)


def random_segments(rng, values, count):
    """With sizes by a power law."""
    ends = torch.tensor([rng.paretovariate(1.1) for _ in range(count)], dtype=torch.float64).cumsum(0)
    bounds = torch.cat([ends.new_zeros(1), ends / ends[-1] * len(values)]).long()
    return values.expand(count, -1), bounds[:-1], bounds.diff()


def differs_in_windows(x, k, dim, largest, in_order, starts, lengths, magnitude):
    starts, lengths = (each if each is None else each.to(x.device) for each in (starts, lengths))
    result = topklab.topk(x, k, dim, largest, in_order, starts=starts, lengths=lengths, magnitude=magnitude)
    rows, values, indices = (each.movedim(dim, -1).reshape(-1, each.shape[dim]) for each in (x, *result))
    expected, _ = expected_in_windows(rows, k, largest, starts, lengths, magnitude)
    filler = filler_of(x.dtype, largest, magnitude).item()
    own_bits = bits_of(rows).gather(1, indices.clamp(0, rows.shape[1] - 1)).masked_fill(expected < 0, filler)
    if not in_order:
        indices, expected = indices.sort().values, expected.sort().values
    return bool((indices != expected).any() | (bits_of(values) != own_bits).any())


def random_window_cases(rng, pools, largest, magnitude, most_kernels):
    """As `random_cases`, over views and segments, and with k also above n."""
    kernels, device = set(), device_of(pools["normal"].device)
    while True:
        kind = rng.choice(KINDS)
        x, dim = random_view(rng, pools[kind])
        n = x.shape[dim]
        k, in_order = log_uniform(rng, min(2 * n, POOL * n // x.numel())), rng.random() < 0.5
        starts, lengths = random_windows(rng, x.numel() // n, n, k)
        if rng.random() < 0.25:
            (x, starts, lengths), dim = random_segments(rng, pools[kind][:n], log_uniform(rng, min(500, POOL // k))), 1
        starts, lengths = rng.choice([(starts, lengths)] * 4 + [(starts, None), (None, lengths)])
        dtypes = {"starts_dtype": getattr(starts, "dtype", None), "lengths_dtype": getattr(lengths, "dtype", None)}
        problem = describe(x, k, dim, largest, in_order, magnitude=magnitude, **dtypes)
        needed = set(SIEVE.sources(problem, SIEVE.plan(problem, device), False))
        if len(kernels) < most_kernels or needed <= kernels:
            kernels |= needed
            yield kind, (x, k, dim, largest, in_order, starts, lengths, magnitude)


@pytest.mark.parametrize(("dtype", "largest", "magnitude"), ORDERS)
def test_differential_with_windows(request, quick_place, dtype, largest, magnitude):
    rng = random.Random(f"{dtype} {largest} {magnitude}")
    pools = {kind: pool_of(kind, dtype).to(quick_place.device) for kind in KINDS}
    count = math.ceil(request.config.getoption("--cases") / len(ORDERS) / (4 if quick_place.name == "twin" else 1))
    # A long run may compile more, since it would otherwise repeat the same few kernels.
    cases = random_window_cases(rng, pools, largest, magnitude, max(MOST_WINDOW_KERNELS, count // 10))
    for kind, case in itertools.islice(cases, count):
        x, *rest = case
        assert not differs_in_windows(*case), (kind, tuple(x.shape), x.stride(), x.storage_offset(), *rest)


def large_values(kind, dtype):
    """A pool's values in a random order. Making this many on the CPU would take longer than the whole test."""
    picks = torch.randint(POOL, (LARGE,), device="cuda", generator=torch.Generator("cuda").manual_seed(0))
    return bits_of(pool_of(kind, dtype)).cuda()[picks].view(dtype)


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "largest", "magnitude"), ORDERS[:2])
def test_large_inputs_with_windows(dtype, largest, magnitude):
    rng = random.Random(str(dtype))
    for kind, in_order in (("normal", True), ("few_values", False), ("any_bits", True)):
        values = large_values(kind, dtype)
        cases = [(values.view(rows, n), k, 1, *random_windows(rng, rows, n, k)) for rows, n, k in LARGE_SHAPES]
        cases.append((values[None], 1 << 16, 1, torch.tensor([3]), torch.tensor([LARGE - 4])))
        cases.append((values.view(4096, -1), 8, 0, *random_windows(rng, LARGE // 4096, 4096, 8)))
        cases.append((values[: 1 << 19].view(-1, 64), 2048, 1, *random_windows(rng, 1 << 13, 64, 2048)))
        expanded, *windows = random_segments(rng, values, 10000)
        for x, k, dim, starts, lengths in (*cases, (expanded, 16, 1, *windows)):
            assert not differs_in_windows(x, k, dim, largest, in_order, starts, lengths, magnitude), (kind, x.shape, k)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=dtype_name)
def test_large_inputs_by_magnitude(dtype):
    for kind, in_order in (("normal", True), ("few_values", False), ("any_bits", False)):
        values = large_values(kind, dtype)
        for rows, n, k in LARGE_SHAPES:
            assert not differs_in_windows(values.view(rows, n), k, 1, True, in_order, None, None, True), (kind, n, k)


def indices_differ(rng, scores, k, starts, lengths, paged):
    rows, n = scores.shape
    starts, lengths = starts.int().to(scores.device), lengths.int().to(scores.device)
    offsets = torch.tensor([rng.randrange(-3, 100) for _ in range(rows)], dtype=torch.int32, device=scores.device)
    table = {}
    if paged:  # The table is the first columns of a wider one, and does not cover the last positions.
        page_size = rng.choice((1, 48, 64))
        pages = min(n // page_size, 4096) + 1
        wider = torch.randint(1 << 20, (rows, pages + 5), dtype=torch.int32, generator=torch.manual_seed(n))
        table = {"page_table": wider.to(scores.device)[:, :pages], "page_size": page_size}
    found = topklab.topk_indices(scores, k, starts=starts, lengths=lengths, offsets=offsets, **table)
    winners, first = expected_in_windows(scores, k, starts=starts, lengths=lengths)
    expected = translated(winners, first, offsets, **table)
    return bool((found[winners < 0] != -1).any() | (found.sort().values != expected.sort().values).any())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=dtype_name)
def test_differential_of_indices(request, quick_place, dtype):
    """Few widths and values of k, because they choose the kernel. The windows then choose its way."""
    rng = random.Random(str(dtype))
    on_gpu = quick_place.name == "gpu"
    for _ in range(math.ceil(request.config.getoption("--cases") / (4 if on_gpu else 30))):
        kind, (rows, n) = rng.choice(KINDS), rng.choice(((64, 61), (40, 4099), (7, 140001)))
        k, paged = rng.choice((64, 2048)), rng.random() < 0.5
        scores = pool_of(kind, dtype).to(quick_place.device)[1 : 1 + rows * n].view(rows, n)
        assert not indices_differ(rng, scores, k, *random_windows(rng, rows, n, k), paged), (kind, n, k, paged)


@pytest.mark.gpu
def test_indices_of_large_inputs():
    rng = random.Random(0)
    for kind, paged in (("normal", True), ("few_values", False), ("any_bits", True)):
        values = large_values(kind, torch.float32)
        for rows in (2, 256, 4096):
            windows = random_windows(rng, rows, LARGE // rows, 2048)
            assert not indices_differ(rng, values.view(rows, -1), 2048, *windows, paged), (kind, rows)
        scores, *windows = random_segments(rng, values, 2000)
        assert not indices_differ(rng, scores, 16, *windows, paged), kind


def test_the_reference_for_windows_agrees_with_the_oracle():
    rng = random.Random(0)
    for dtype, largest, magnitude in itertools.product(DTYPES, (True, False), (True, False)):
        rows = make("specials", (9, 30), dtype)
        starts, lengths = random_windows(rng, 9, 30, 12)
        expected = expected_indices(rows, 12, largest, lengths, starts, magnitude)
        assert torch.equal(expected_in_windows(rows, 12, largest, starts, lengths, magnitude)[0], expected)


@pytest.mark.gpu
def test_ten_thousand_calls_on_four_streams_beside_large_matmuls():
    shapes = (((512, 256), 8, 1), ((8, 151936), 50, 1), ((1, 1 << 22), 1024, 1), ((2, 1 << 18), 9000, 1))
    jobs = [(make("normal", shape, seed=seed).cuda(), k, dim) for seed, (shape, k, dim) in enumerate(shapes)]
    expected = [x.cpu().sort(dim=dim, descending=True, stable=True).indices[:, :k].cuda() for x, k, dim in jobs]
    streams, busy = [torch.cuda.Stream() for _ in range(4)], torch.cuda.Stream()
    wrong = [torch.zeros((), dtype=torch.int64, device="cuda") for _ in streams]
    matrix = torch.randn(8192, 8192, dtype=torch.bfloat16, device="cuda")

    def calls(turns):
        torch.cuda.synchronize()
        for turn in range(turns):
            if turn % 5 == 0:
                with torch.cuda.stream(busy):
                    matrix @ matrix
            for number, stream in enumerate(streams):
                job = (turn + number) % len(jobs)
                with torch.cuda.stream(stream):
                    wrong[number] += (topklab.topk(*jobs[job]).indices != expected[job]).sum()
        torch.cuda.synchronize()
        return torch.cuda.memory_allocated(), torch.cuda.memory_reserved()

    settled = calls(40)
    assert calls(2500) == settled
    assert [int(count) for count in wrong] == [0, 0, 0, 0]
