"""Seeded random calls against a stable sort of integer keys, and a long run beside other work. See --cases."""

import itertools
import math
import random

import pytest
import torch

import topklab
from tests.inputs import KINDS, make
from topklab.core.keys import DTYPES, bits_of, dtype_name, ordered_keys
from topklab.core.problem import describe
from topklab.kernels.sieve.plan_types import Columns
from topklab.kernels.sieve.variants import SIEVE
from topklab.runtime.devices import device_of

MOST_KERNELS = 80  # per dtype and direction: compiling takes far longer than running
POOL = 1 << 20  # elements of each kind, of which every input is a view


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


def random_cases(rng, pools, largest):
    """Without end. Once MOST_KERNELS are compiled, a draw that needs yet another is passed over."""
    kernels, device = set(), device_of(pools["normal"].device)
    while True:
        kind = rng.choice(KINDS)
        x, dim = random_view(rng, pools[kind])
        k, in_order = log_uniform(rng, x.shape[dim]), rng.random() < 0.5
        problem = describe(x, k, dim, largest, in_order)
        # Dispatch keeps the kernel for columns to inputs larger than these.
        plan = Columns(8) if problem.strides.axis != 1 and k <= 32 and rng.random() < 0.3 else None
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
