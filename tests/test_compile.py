"""Every family of cubin kernel compiles for sm_80 and sm_90, with and without trace code, on a machine with no GPU."""

import pytest
import torch

import topklab
from tests.boundaries import problem_of
from topklab.core.device import A100, H100
from topklab.dispatch.choice import plan_or_refusal
from topklab.kernels.variant import Refusal
from topklab.runtime.cache import compiled

PROBLEMS = (
    problem_of(4096, 256, 8),
    problem_of(4096, 16384, 256, dtype=torch.bfloat16, largest=False),
    problem_of(2, 150000, 20),
    problem_of(1, 2**27, 16, dtype=torch.float64),
    problem_of(1, 2**26, 65536),
    problem_of(16384, 4096, 8, dim=0, dtype=torch.int32),
)


@pytest.mark.parametrize("gpu", [A100, H100], ids=lambda gpu: gpu.arch)
@pytest.mark.parametrize("variant", topklab.variants().values(), ids=lambda variant: variant.name)
def test_kernels_compile(variant, gpu):
    plans = [(problem, plan_or_refusal(variant, problem, gpu)) for problem in PROBLEMS]
    plans = [(problem, plan) for problem, plan in plans if not isinstance(plan, Refusal)]
    assert plans
    sources = {source for traced in (False, True) for pair in plans for source in variant.sources(*pair, traced)}
    if not sources:
        pytest.skip("a Triton variant: its own tests compile it")
    for source in sources:
        assert compiled(source, gpu.arch).code.startswith(b"\x7fELF")
