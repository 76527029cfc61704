"""topklab.route against a plain torch reference: its twin, and its kernels interpreted, emulated and on a GPU."""

import math
from contextlib import ExitStack, contextmanager
from unittest import mock

import pytest
import torch

import topklab
from tests.inputs import make
from tests.routing_reference import bitmatrix_of, reference
from tests.triton_support import compiled_for, interpreted
from topklab.calls import eager
from topklab.calls.cache import forget_plans
from topklab.kernels.variant import Refusal
from topklab.ops.route import operator as route_operator
from topklab.ops.route.layer import SCORES, Batch, Router, Routing
from topklab.ops.route.tiles import launch as route_launch
from topklab.ops.route.tiles.plan import plan_route

DEEPSEEK = {"scores": "sigmoid", "bias": True, "groups": 8, "top_groups": 4, "renormalize": True, "scale": 2.5}
LAYERS = {
    "gpt_oss": (128, 4, torch.bfloat16, {}),
    "deepseek_v3": (256, 8, torch.float32, DEEPSEEK),
    "deepseek_v2": (160, 6, torch.float16, {"scores": "softmax", "groups": 8, "top_groups": 3, "scale": 16}),
    "mixtral": (8, 2, torch.float32, {"scores": "softmax", "renormalize": True}),
    "one_expert": (1, 1, torch.float32, {"scores": "sigmoid"}),
    "biased_softmax": (60, 4, torch.float32, {"scores": "softmax", "bias": True}),
    "biased_logits": (33, 33, torch.bfloat16, {"bias": True}),
    "groups_of_one": (6, 2, torch.float32, {"scores": "raw", "bias": True, "groups": 6, "top_groups": 3}),
    "groups_in_several_steps": (900, 5, torch.float32, {**DEEPSEEK, "groups": 3, "top_groups": 1}),
    "several_steps": (2100, 1, torch.float16, {"scores": "softmax"}),
    "k_6": (384, 6, torch.float32, {}),
    "k_18": (384, 18, torch.float32, {}),
    "k_33": (384, 33, torch.float32, {}),
    "k_past_the_fused_limit": (384, 100, torch.float32, {"scores": "sigmoid"}),
    "float64": (256, 8, torch.float64, DEEPSEEK),
}
ON_GPU = [pytest.param(name, marks=pytest.mark.gpu) for name in ("gpu", "gpu_triton")]


@contextmanager
def planned_with(module, **patches):
    """A call that was planned under a patch must not be remembered outside it, nor the other way round."""
    forget_plans()
    try:
        with mock.patch.multiple(module, **patches):
            yield
    finally:
        forget_plans()


def kernels_for_cpu_tensors():
    uses_twin = eager.uses_twin
    return planned_with(eager, uses_twin=lambda op, *call: not op.name.startswith("route") and uses_twin(op, *call))


def without_teams():
    """Triton's forward kernel takes every layer, and not only those that the team kernel refuses."""
    return planned_with(route_operator, plan_teams=lambda *_: Refusal("a test"))


@pytest.fixture(params=["twin", "interpreter", "emulator", *ON_GPU])
def where(request):
    with ExitStack() as stack:
        if request.param in ("interpreter", "gpu_triton"):
            stack.enter_context(without_teams())
        if request.param in ("interpreter", "emulator"):
            stack.enter_context(interpreted())
            stack.enter_context(kernels_for_cpu_tensors())
        yield "cuda" if request.param.startswith("gpu") else "cpu"


def layer(name, device, rows=5, kind="normal"):
    experts, k, dtype, options = LAYERS[name]
    if options.get("bias"):
        options = options | {"bias": make("normal", (experts,), seed=1).to(device) / 10}
    return make(kind, (rows, experts), dtype).to(device), k, options


def assert_close(ours, theirs):
    """Weights go through exp and sums, so they alone have a tolerance: a rounding of their dtype, or a few of fp32."""
    rtol = max(2 * torch.finfo(ours.dtype).eps, 1e-5)
    torch.testing.assert_close(ours, theirs, rtol=rtol, atol=2e-6, equal_nan=True)


def assert_routes(x, k, gradients=True, **options):
    x = x.detach().requires_grad_(gradients)
    ours, (weights, indices) = topklab.route(x, k, counts=True, **options), reference(x, k, **options)
    assert torch.equal(ours.indices, indices.long())
    assert_close(ours.weights, weights)
    assert torch.equal(ours.bitmatrix.cpu(), bitmatrix_of(indices, x.shape[1]))
    assert ours.counts.tolist() == torch.zeros_like(x).scatter(1, indices.long(), 1).long().sum(0).tolist()
    if gradients:
        upstream = make("normal", weights.shape[::-1], x.dtype, seed=2).to(x.device).T
        assert_close(*(torch.autograd.grad(w, x, upstream)[0] for w in (ours.weights, weights)))


@pytest.mark.parametrize("name", LAYERS)
def test_route_matches_the_reference(where, name):
    x, k, options = layer(name, where, rows=37 if where == "cuda" else 3)
    assert_routes(x, k, **options)


@pytest.mark.parametrize(
    ("name", "weight_dtype"),
    [("gpt_oss", torch.float32), ("deepseek_v2", torch.float32), ("mixtral", torch.bfloat16), ("k_6", torch.float64)],
)
def test_route_rounds_its_weights_once_to_the_dtype_asked_for(where, name, weight_dtype):
    x, k, options = layer(name, where)
    ours = topklab.route(x.requires_grad_(), k, weight_dtype=weight_dtype, **options)
    weights, indices = reference(x.double(), k, **options)
    assert torch.equal(ours.indices, indices)
    assert_close(ours.weights, weights.to(weight_dtype))
    upstream = make("normal", weights.shape, weight_dtype, seed=2).to(where)
    assert_close(
        torch.autograd.grad(ours.weights, x, upstream)[0], torch.autograd.grad(weights, x, upstream.double())[0]
    )


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["gpt_oss", "deepseek_v3"])
def test_route_matches_the_reference_on_a_large_batch(name):
    x, k, options = layer(name, "cuda", rows=16384)
    assert_routes(x, k, **options)


@pytest.mark.parametrize("name", ["gpt_oss", "deepseek_v3", "deepseek_v2"])
def test_route_on_ties_infinities_and_rows_of_nan(where, name):
    rows = [layer(name, where, 2, kind) for kind in ("specials", "few_values", "equal", "masked", "equal")]
    x, (_, k, options) = torch.cat([row[0] for row in rows]), rows[0]
    x[-1], x[-2] = math.nan, -torch.full_like(x[0], math.nan)
    assert_routes(x, k, gradients=False, **options)


def test_route_weights_stay_finite_when_every_score_underflows(where):
    x, k, options = layer("deepseek_v3", where)
    x = x.fill_(-200).requires_grad_()
    weights = topklab.route(x, k, counts=True, **options).weights
    assert weights.isfinite().all() and torch.autograd.grad(weights.sum(), x)[0].isfinite().all()


@pytest.mark.parametrize("where", ON_GPU, indirect=True)
def test_route_sigmoid_has_torchs_bits(where):
    x = torch.cat([make("normal", (1 << 21,)) * 4, torch.linspace(-87, 100, 1 << 21)]).cuda()[:, None]
    assert torch.equal(topklab.route(x, 1, scores="sigmoid").weights, x.sigmoid())


@pytest.mark.parametrize("scores", SCORES)
def test_route_with_given_indices(where, scores):
    x = make("normal", (4, 40)).to(where).requires_grad_()
    given = torch.tensor([[39, 0, 31], [5, 7, 5], [2, -1, 9], [40, -7, 2**31 - 1]], dtype=torch.int32, device=where)
    assert_routes(x[:2], 3, scores=scores, indices=given[:2], scale=3)

    ours = topklab.route(x, 3, scores=scores, indices=given, scale=3, counts=True)
    assert torch.equal(ours.indices, given.long()) and torch.equal(ours.bitmatrix.cpu(), bitmatrix_of(given, 40))
    assert ours.weights[3].tolist() == [0, 0, 0] and ours.weights[2, 1] == 0 and ours.counts.sum() == 7
    weights, _ = reference(x[2:3], 2, scores, indices=given[2:3, ::2], scale=3)
    assert_close(ours.weights[2:3, ::2], weights)
    assert_close(*(torch.autograd.grad((w + 1).square().sum(), x)[0] for w in (ours.weights[2:], weights)))


@pytest.mark.sanitize
@pytest.mark.parametrize(("n_rows", "on_device"), [(0, False), (3, False), (3, True), (-1, True), (99, True)])
def test_route_ignores_later_rows(where, n_rows, on_device):
    x, k, options = layer("mixtral", where)
    live = max(0, min(n_rows, len(x)))
    x[live:] = math.nan
    x.requires_grad_()
    ours = topklab.route(x, k, n_rows=torch.tensor([n_rows]).to(where) if on_device else n_rows, counts=True, **options)
    weights, indices = reference(x[:live], k, **options)
    assert torch.equal(ours.indices[:live], indices)
    assert ours.counts.tolist() == indices.flatten().bincount(minlength=8).tolist()
    upstream = make("normal", (len(x), k)).to(where)
    assert_close(torch.autograd.grad(ours.weights, x, upstream)[0], torch.autograd.grad(weights, x, upstream[:live])[0])


@pytest.mark.parametrize("where", ["interpreter", pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True)
def test_route_kernel_leaves_later_rows_and_clears_the_counts(where):
    x, k, _ = layer("gpt_oss", where, rows=40)
    router = Router(128, k, x.dtype)
    shapes = {(40, k): x.dtype}, {(40, k): torch.int64}, {(4, 80): torch.int32}, {(128,): torch.int32}
    weights, indices, words, counts = (x.new_full(s, -7, dtype=dtype) for each in shapes for s, dtype in each.items())
    out = Routing(weights, indices, words.T[::2], counts)
    n_rows = torch.tensor(35).to(where)
    route_launch.forward(router, plan_route(router), Batch(x, n_rows=n_rows)).run(x, None, None, n_rows, *out)
    assert torch.equal(out.bitmatrix[:35].cpu(), bitmatrix_of(reference(x[:35], k)[1], 128)) and counts.sum() == 35 * k
    assert all((t == -7).all() for t in (weights[35:], indices[35:], out.bitmatrix[35:], words.T[1::2]))


@pytest.mark.gpu
def test_route_graph_serves_a_changing_batch():
    x, k, options = layer("deepseek_v3", "cuda", rows=600)
    n_rows = torch.tensor(600, device="cuda")
    topklab.route(x, k, n_rows=n_rows, counts=True, **options)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        ours = topklab.route(x, k, n_rows=n_rows, counts=True, **options)
    for live in (600, 17, 0, 301):
        x.copy_(make("normal", x.shape, seed=live))
        n_rows.fill_(live)
        graph.replay()
        indices = reference(x, k, **options)[1][:live]
        assert torch.equal(ours.indices[:live], indices)
        assert ours.counts.tolist() == indices.flatten().bincount(minlength=256).tolist()


def test_route_takes_any_strides_and_leading_dimensions(where):
    x, k, options = layer("mixtral", where, rows=6)
    assert_routes(x.T.contiguous().T, k, **options)
    assert_routes(torch.cat([x, x + 100], 1)[:, 1:9], k, **options)
    flat = topklab.route(x, k, **options)
    for shaped, rows in (
        (x.view(2, 3, 8), slice(6)),
        (x[0], slice(1)),
        (x[:0], slice(0)),
        (x.view(2, 3, 8)[:0], slice(0)),
    ):
        ours = topklab.route(shaped, k, **options)
        assert ours.counts is None and ours.weights.shape == (*shaped.shape[:-1], k)
        assert all(torch.equal(a.flatten(), b[rows].flatten()) for a, b in zip(ours[:3], flat, strict=False))


@pytest.mark.parametrize("name", ["gpt_oss", "deepseek_v3"])
def test_route_compiles_each_triton_kernel_once_for_every_batch_size(name):
    with compiled_for(90) as kernels, kernels_for_cpu_tensors(), without_teams():
        for rows in (1, 2, 16, 17, 4096):
            x, k, options = layer(name, "cpu", rows)
            topklab.route(x.requires_grad_(), k, counts=True, **options).weights.sum().backward()
    assert len(kernels) == 15 and len({kernel.hash for kernel in kernels}) == 3
    assert "ld.global.v4" in kernels[0].asm["ptx"]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"logits": torch.zeros(2, 8, dtype=torch.int32)}, TypeError, "floating point"),
        ({"logits": torch.zeros(())}, ValueError, "last dimension"),
        ({"k": 0}, ValueError, "k must be from 1"),
        ({"k": 9}, ValueError, "k must be from 1"),
        ({"k": 2.0}, TypeError, "k must be an int"),
        ({"scores": "tanh"}, ValueError, "scores must be one of"),
        ({"groups": 2}, ValueError, "both or neither"),
        ({"groups": 3, "top_groups": 1}, ValueError, "divide the 8 experts"),
        ({"groups": 2, "top_groups": 3}, ValueError, "top_groups must be"),
        ({"groups": 8, "top_groups": 1}, ValueError, "hold 1 experts"),
        ({"bias": torch.zeros(7)}, ValueError, r"bias must have shape \(8,\)"),
        ({"bias": torch.zeros(8, device="meta")}, RuntimeError, "on one device"),
        ({"indices": torch.zeros(2, 2)}, TypeError, "indices must be an integer tensor"),
        ({"indices": torch.zeros(2, 3, dtype=torch.int64)}, ValueError, "indices must have shape"),
        ({"n_rows": 3}, ValueError, "n_rows must be from 0"),
        ({"n_rows": torch.tensor([1, 1])}, ValueError, "n_rows must have shape"),
        ({"scale": "2"}, TypeError, "scale must be a number"),
        ({"renormalize": 1}, TypeError, "renormalize must be a bool"),
        ({"weight_dtype": torch.int32}, TypeError, "weight_dtype must be"),
        ({"weight_dtype": "float32"}, TypeError, "weight_dtype must be"),
        ({"counts": "no"}, TypeError, "counts must be a bool"),
    ],
)
def test_route_names_what_is_wrong(options, error, message):
    with pytest.raises(error, match=message):
        topklab.route(**{"logits": torch.zeros(2, 8), "k": 2} | options)
