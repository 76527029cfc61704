"""route inside PyTorch's machinery: the operator, torch.compile and torch.func."""

import math
from unittest import mock

import pytest
import torch
from torch.func import grad, jvp, vmap

import topklab
from tests.inputs import make
from tests.routing_reference import reference
from tests.test_route import assert_close, kernels_for_cpu_tensors, layer
from tests.test_torch_topk import compiled
from tests.triton_support import compiled_for
from topklab.calls import paths
from topklab.ops.route.teams import launch
from topklab.runtime.cache import compiled as compiled_cubin
from topklab.runtime.program import Program, PythonStage

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.script:DeprecationWarning")


def assert_same_routing(ours, theirs, x, live=None):
    """The first `live` rows of the results, the counts, and the whole gradient."""
    assert type(ours) is type(theirs) and all(
        torch.equal(a[:live], b[:live]) for a, b in zip(ours[:3], theirs, strict=False)
    )
    assert ours.counts is theirs.counts is None or torch.equal(ours.counts, theirs.counts)
    upstream = make("normal", ours.weights.shape, x.dtype, seed=2).to(x.device)
    assert_close(*(torch.autograd.grad(routing.weights, x, upstream)[0] for routing in (ours, theirs)))


@pytest.mark.parametrize("name", ["gpt_oss", "deepseek_v3"])
def test_opcheck(device, name):
    x, k, options = layer(name, device)
    bias, layer_options = options.get("bias"), ("sigmoid", 8, 4, True) if options else ("topk_softmax", 1, 1, False)
    call = (bias, None, None, None, 2.5, k, *layer_options)
    torch.library.opcheck(torch.ops.topklab.route, (x.clone().requires_grad_(), *call, bias is not None))
    weights, indices, *_ = torch.ops.topklab.route(x, *call, False)
    torch.library.opcheck(torch.ops.topklab.route_backward, (weights, indices, x, *call))


def test_symbolic_rows_experts_and_k_compile_once(device):
    def route(x):
        return topklab.route(x, x.shape[-1] // 32, counts=True)

    function = compiled(route, device, dynamic=True)
    for shape in ((3, 5, 128), (2, 17, 128), (4, 2, 200)):
        x = make("normal", shape).to(device).requires_grad_()
        assert_same_routing(function(x), route(x), x)


@pytest.mark.parametrize("on_device", [False, True])
def test_a_changing_row_count_compiles_once(device, on_device):
    x, k, options = layer("deepseek_v3", device, rows=9)
    x.requires_grad_()

    def route(x, n_rows):
        return topklab.route(x, k, n_rows=n_rows, counts=True, **options)

    function = compiled(route, device, dynamic=True)
    for live in (4, 7, 2):
        n_rows = torch.tensor(live, device=device) if on_device else live
        assert_same_routing(function(x, n_rows), route(x, n_rows), x, live)


@pytest.mark.parametrize("name", ["mixtral", "float64"])
def test_compiled_with_given_indices_and_strided_logits(device, name):
    x, k, options = layer(name, device)
    x = x.T.contiguous().requires_grad_()
    given = (torch.arange(5 * k, device=device).view(k, 5) // 7 - 1).T

    def route(x, given):
        return topklab.route(x.T, k, indices=given, **options)

    assert_same_routing(compiled(route, device)(x, given), route(x, given), x)


def test_the_operator_runs_the_kernels_in_both_passes():
    x, k, options = layer("mixtral", "cpu")
    x.requires_grad_()
    function = compiled(lambda x: topklab.route(x, k, **options), "cpu")
    forward = mock.Mock()
    program = mock.patch.object(launch, "forward", return_value=Program([PythonStage(forward)]))
    with compiled_for(90) as kernels, kernels_for_cpu_tensors(), program:
        function(x).weights.sum().backward()
    assert forward.call_count == 1 and [kernel.name for kernel in kernels] == ["route_backward"]


@pytest.mark.filterwarnings("error:There is a performance drop")
def test_transforms_go_through_the_twin(device):
    x, k, options = layer("deepseek_v3", device)
    ours, theirs = (lambda x, f=f: f(x, k, **options)[0].square().sum() for f in (topklab.route, reference))
    expected = torch.autograd.grad(theirs(leaf := x.clone().requires_grad_()), leaf)[0]
    assert_close(vmap(grad(ours))(x), expected)

    def along_x(x):
        return jvp(ours, (x,), (x,))[1]

    for function in (along_x, compiled(along_x, "cpu")):
        assert_close(function(x), (expected * x).sum())


def test_meta_tensors():
    routing = topklab.route(torch.empty(2, 3, 70, device="meta", requires_grad=True), 5, counts=True)
    assert [t.shape for t in routing] == [(2, 3, 5), (2, 3, 5), (2, 3, 3), (70,)] and routing.weights.requires_grad


def test_a_plain_call_skips_the_operator(device, monkeypatch):
    monkeypatch.setattr(paths, "TORCH_OPERATORS", None)
    x, k, options = layer("deepseek_v3", device)
    assert torch.equal(topklab.route(x, k, counts=True, **options).indices, reference(x, k, **options)[1])


def test_padding_rows_of_nan_get_eight_experts_and_eight_bits(device):
    x = make("normal", (12, 128))
    x[3], x[7] = math.nan, -torch.full((128,), math.nan)
    routing = topklab.route(x.to(device), 8)
    assert (routing.indices.diff() > 0).all() and routing.indices[[3, 7]].tolist() == [list(range(8))] * 2
    assert [sum((word % 2**32).bit_count() for word in row) for row in routing.bitmatrix.tolist()] == [8] * 12


@pytest.mark.gpu
def test_a_sweep_of_batch_sizes_compiles_nothing_after_the_first_call():
    x, k, _ = layer("gpt_oss", "cuda", rows=4096)
    whole, loaded = topklab.route(x, k, counts=True), compiled_cubin.cache_info().misses
    same = [(topklab.route(x[:n], k, counts=True).indices == whole.indices[:n]).all() for n in range(1, 4097)]
    assert torch.stack(same).all() and compiled_cubin.cache_info().misses == loaded


@pytest.mark.gpu
def test_the_logits_may_be_on_another_gpu():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    x, k, _ = layer("gpt_oss", "cuda:1")
    assert torch.equal(topklab.route(x, k).indices, reference(x, k)[1]) and torch.cuda.current_device() == 0
