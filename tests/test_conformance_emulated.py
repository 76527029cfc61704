"""A seeded sample of the conformance suite through the emulator: the real CUDA C++ source, under the planner's plans.

The models share none of the kernels' code, so a fault in a kernel would otherwise show only on a GPU.
"""

import random

import pytest
import torch

import topklab
from tests.boundaries import LINES, boundaries, problem_of, shape_of
from tests.emulator import emulated
from tests.inputs import KINDS, make
from tests.oracle import check
from topklab.core.device import H100
from topklab.dispatch.choice import plan_or_refusal
from topklab.kernels.variant import Refusal

CASES_PER_VARIANT = {"sieve": 24, "atomic": 4, "unit": 3, "plane": 3, "cube": 3}
MAX_ELEMENTS = 300_000  # The emulator takes about a second for this many.
# For each kernel of the sieve, a small problem that the planner gives to it: (rows, n, k, dim, dtype, sorted).
SIEVE_PROBLEMS = (
    (37, 128, 4, -1, torch.bfloat16, True),
    (2, 30000, 20, -1, torch.float32, True),
    (3, 40000, 600, -1, torch.float32, False),
    (1, 3_000_000, 33, -1, torch.float32, True),
    (64, 66000, 5, 0, torch.float16, True),
    (1, 700_000, 9000, -1, torch.float32, True),
    (1, 200000, 160000, -1, torch.int8, True),
    (2, 3000, 1000, -1, torch.float32, True),
    (2, 40000, 30000, -1, torch.float32, False),
    (3, 20000, 9000, 0, torch.float32, False),
    (2, 5000, 2500, -1, torch.float32, True),
    (17, 2000, 1100, 0, torch.float32, True),
)
RAGGED_PROBLEM = problem_of(200, 2**20, 8, lengths_dtype=torch.int32)  # test_sieve_kernels.py runs its tiers


def run_emulated(variant, rows, n, k, dim, dtype, sorted, seed):
    draw = random.Random(seed)
    x = make(draw.choice(KINDS), shape_of(rows, n, dim), dtype, seed)
    lengths = torch.tensor([draw.randint(-1, n + 1) for _ in range(rows)]) if draw.random() < 0.25 else None
    with emulated():
        assert check(variant, x, k, dim, draw.random() < 0.7, sorted, lengths)


@pytest.mark.parametrize(
    ("name", "seed"), [(name, seed) for name, count in CASES_PER_VARIANT.items() for seed in range(count)]
)
def test_cases_beside_a_plan_boundary(name, seed):
    variant, draw = topklab.variants()[name], random.Random(f"{name} {seed}")
    dtype = draw.choice(variant.dtypes)
    work_per_element = 1 if name == "sieve" else 10
    for line in draw.sample(LINES, len(LINES)):
        cases = [
            (rows, n, k, dim)
            for rows, n, k, dim in boundaries(variant, H100, line)
            if rows * n * work_per_element <= MAX_ELEMENTS
            and not isinstance(plan_or_refusal(variant, problem_of(rows, n, k, dim, dtype), H100), Refusal)
        ]
        if cases:
            return run_emulated(name, *draw.choice(cases), dtype, draw.random() < 0.7, seed)
    pytest.fail(f"{name} refuses every case")


@pytest.mark.parametrize("problem", SIEVE_PROBLEMS, ids=str)
def test_each_kernel_of_the_sieve(problem):
    run_emulated("sieve", *problem, seed=problem[2])


def test_those_problems_reach_every_source_file_of_the_sieve():
    sieve = topklab.variants()["sieve"]
    problems = [problem_of(*problem[:5], sorted=problem[5]) for problem in SIEVE_PROBLEMS]
    problems.append(RAGGED_PROBLEM)
    reached = {
        source.path for problem in problems for source in sieve.sources(problem, sieve.plan(problem, H100), False)
    }
    assert reached == set(next(iter(reached)).parent.glob("*.cu"))
