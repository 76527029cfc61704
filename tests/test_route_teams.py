"""route's CUDA C++ kernels, emulated and on a GPU, on each way in which a team can share a row."""

import dataclasses
import itertools
import math

import pytest
import torch

import topklab
from tests.emulator import emulated
from tests.inputs import KINDS, make
from tests.routing_reference import bitmatrix_of, reference
from tests.test_route import DEEPSEEK, assert_routes, kernels_for_cpu_tensors, planned_with
from topklab.calls import eager
from topklab.core.device import A100, H100
from topklab.core.keys import bits_of
from topklab.kernels.variant import Refusal
from topklab.ops.route.layer import Batch, Router, Routing
from topklab.ops.route.teams import launch
from topklab.ops.route.teams.plan import TeamPlan, plan_teams
from topklab.runtime.cache import compiled

ONE_SM = dataclasses.replace(H100, sms=1)
# Without a bias, or with one that is added to the bare logits, the choice is exact on any data.
EXACT = {
    "pairs": (128, 4, torch.bfloat16, {}),
    "pairs_with_spare_places": (100, 6, torch.float16, {"scores": "raw"}),
    "odd_rows": (67, 3, torch.bfloat16, {"scores": "sigmoid"}),
    "whole_warp": (1024, 22, torch.float32, {"scores": "raw"}),
    "groups_of_pairs": (160, 6, torch.float16, {"scores": "softmax", "groups": 8, "top_groups": 3}),
    "groups_of_two_lanes": (144, 5, torch.float32, {"bias": torch.float16, "groups": 3, "top_groups": 2}),
    "biased_groups": (256, 8, torch.bfloat16, {"scores": "raw", "bias": torch.float64, "groups": 8, "top_groups": 4}),
    "every_candidate": (15, 9, torch.float16, {"bias": torch.bfloat16, "groups": 5, "top_groups": 3}),
}


@pytest.fixture(params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def where(request):
    """Planned for a GPU of one SM, so that blocks loop even over a small batch."""
    with planned_with(eager, device_of=lambda _: ONE_SM):
        if request.param == "gpu":
            yield "cuda"
        else:
            with emulated(), kernels_for_cpu_tensors():
                yield "cpu"


@pytest.mark.parametrize("name", EXACT)
def test_teams_choose_as_a_stable_sort_on_any_data(where, name):
    experts, k, dtype, options = EXACT[name]
    if "bias" in options:
        options = options | {"bias": make("few_values", (experts,), options["bias"], seed=1).to(where)}
    router = Router(experts, k, dtype, groups=options.get("groups", 1), top_groups=options.get("top_groups", 1))
    assert isinstance(plan_teams(router, H100), TeamPlan)
    x = torch.cat([make(kind, (200 if where == "cuda" else 15, experts), dtype) for kind in KINDS])
    for infinities, nans in itertools.product((0, k - 1, k + 1), repeat=2):  # the cut among each, and between them
        row = make("normal", (1, experts), dtype)
        places = torch.randperm(experts, generator=torch.Generator().manual_seed(nans))
        row[0, places[:infinities]], row[0, places[infinities:][:nans]] = math.inf, math.nan
        x = torch.cat([x, row])
    ours = topklab.route(x.to(where), k, counts=True, **options)
    bias = {"bias": options["bias"].float().cpu()} if "bias" in options else {}
    indices = reference(x, k, **options | bias)[1]
    assert torch.equal(ours.indices.cpu(), indices) and torch.equal(
        ours.bitmatrix.cpu(), bitmatrix_of(indices, experts)
    )
    assert ours.counts.tolist() == indices.flatten().bincount(minlength=experts).tolist()


@pytest.mark.sanitize
@pytest.mark.parametrize("on_device", [False, True])
def test_teams_leave_later_rows_and_clear_the_counts(where, on_device):
    x = torch.cat([make(kind, (70, 256)) for kind in ("normal", "equal")]).to(where)
    bias, router = torch.zeros(256, device=where), Router(256, 8, torch.float32, "sigmoid", 8, 4, True)
    shapes = ((140, 8), x.dtype), ((140, 8), torch.int64), ((140, 8), torch.int32), ((256,), torch.int32)
    out = Routing(*(x.new_full(shape, -7, dtype=dtype) for shape, dtype in shapes))
    n_rows = torch.tensor(109, dtype=torch.int32, device=where) if on_device else 109
    program = launch.forward(router, plan_teams(router, ONE_SM), Batch(x, bias, n_rows=n_rows), counts=True)
    program.run(x, bias, None, n_rows if on_device else None, *out)
    assert torch.equal(out.indices[:109], reference(x[:109], 8, **DEEPSEEK | {"bias": bias})[1])
    assert out.counts.sum() == 109 * 8 and all((t[109:] == -7).all() for t in out[:3])


def test_teams_give_a_row_the_same_bits_in_any_batch_and_layout(where):
    options = EXACT["groups_of_pairs"][3]
    x = make("normal", (37, 160), torch.float16).to(where)
    assert_routes(x, 6, gradients=False, **options)
    whole = topklab.route(x, 6, **options)
    for other in (x[5:], x.T.contiguous().T[5:], torch.cat([x, x], 1)[5:, 160:], torch.cat([x[:, :1], x], 1)[5:, 1:]):
        ours = topklab.route(other, 6, **options)
        assert all(torch.equal(bits_of(a), bits_of(b[5:])) for a, b in zip(ours[:3], whole, strict=False))


def test_a_plan_covers_the_row_and_keeps_groups_in_whole_lanes():
    for experts, groups, dtype in itertools.product(range(1, 1030), (1, 2, 3, 8, 32), (torch.float16, torch.float32)):
        if experts % groups == 0:
            plan = plan_teams(Router(experts, 1, dtype, groups=groups), H100)
            if isinstance(plan, Refusal):
                assert experts > (1024 if groups == 1 else 32 * groups)
            else:
                assert experts <= plan.team * plan.each and max(plan.team, plan.each) <= 32
                assert experts % plan.width == plan.each % plan.width == 0
                assert groups == 1 or (experts // groups / plan.each) in (1, 2, 4, 8, 16)


@pytest.mark.parametrize("gpu", [A100, H100], ids=lambda gpu: gpu.arch)
def test_the_kernels_compile_without_spills(gpu):
    layers = (Router(128, 4, torch.bfloat16), None), (Router(256, 8, torch.float32, "sigmoid", 8, 4), torch.float32)
    sources = [launch.route_source(router, plan_teams(router, gpu), bias) for router, bias in layers]
    assert [compiled(source, gpu.arch).spill_bytes for source in (*sources, launch.COUNT_SOURCE)] == [0, 0, 0]
