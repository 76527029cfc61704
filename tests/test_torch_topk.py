"""topk inside PyTorch's machinery: the operator, torch.compile, autograd and torch.func."""

import subprocess
import sys

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.func import grad, hessian, jacfwd, jacrev, jvp, vmap
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

import topklab
from tests.inputs import make
from tests.oracle import assert_topk
from topklab.calls import paths

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.(script|trace):DeprecationWarning")


def compiled(function, device, **options):
    """A second compile is an error. Inductor takes seconds per graph on a CPU, so it runs on the GPU only."""
    torch.compiler.reset()
    backend = "inductor" if device == "cuda" else "aot_eager"
    result = torch.compile(function, backend=backend, **{"fullgraph": True} | options)
    return torch._dynamo.config.patch(error_on_recompile=True)(result)


def assert_same(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("shape", "k", "dim", "ragged", "index_dtype"),
    [((3, 9), 4, 1, False, torch.int64), ((2, 9, 3), 4, -2, True, torch.int32), ((), 1, 0, False, torch.int64)],
    ids=["rows", "ragged", "scalar"],
)
def test_opcheck(device, shape, k, dim, ragged, index_dtype):
    x = make("normal", shape).to(device).requires_grad_()
    lengths = torch.tensor([[0, 2, 9], [4, 5, 70]], device=device) if ragged else None
    torch.library.opcheck(torch.ops.topklab.topk, (x, k, dim, True, True, lengths, index_dtype, None))


def test_the_tests_notice_a_second_compile():
    function = compiled(lambda x: topklab.topk(x, 2), "cpu", dynamic=False)
    function(torch.ones(3, 9))
    with pytest.raises(torch._dynamo.exc.RecompileError):
        function(torch.ones(4, 9))


def test_symbolic_k_compiles_once(device):
    function = compiled(lambda x: topklab.topk(x * 2, x.shape[1] // 5), device, dynamic=True)
    for rows, n in ((3, 50), (7, 64), (4, 270), (9, 1001)):
        x = make("few_values", (rows, n)).to(device)
        result = function(x)
        assert isinstance(result, torch.return_types.topk)
        assert_topk(result, x * 2, n // 5)


def test_k_as_an_argument_with_lengths_and_gradients_compiles_once(device):
    def top(x, k, lengths):
        values, indices = topklab.topk(x, k, 1, False, lengths=lengths, index_dtype=torch.int32)
        return values * 2, indices

    function = compiled(top, device, dynamic=True)
    for rows, n, k in ((3, 50, 4), (5, 64, 9), (7, 30, 30)):
        x = make("normal", (rows, n, 2)).to(device).requires_grad_()
        lengths = (torch.arange(rows * 2, device=device) * 7 - 3).view(rows, 2)
        (ours, indices), upstream = function(x, k, lengths), make("normal", (rows, k, 2), seed=1).to(device)
        assert_topk((ours / 2, indices), x, k, 1, False, lengths=lengths)
        assert_same(*(torch.autograd.grad(values, x, upstream) for values in (ours, top(x, k, lengths)[0])))


def test_k_may_come_from_data(device):
    function = compiled(lambda x, k: topklab.topk(x, k.item()), device)
    x = make("normal", (3, 50)).to(device)
    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        for k in (5, 0, 50):
            assert_topk(function(x, torch.tensor(k)), x, k)
        with pytest.raises(RuntimeError):
            function(x, torch.tensor(51))


def test_compiled_out_variant_and_strides(device):
    def top(x, out):
        topklab.topk(x.T, 3, out=out, variant="unit")

    x = make("specials", (40, 6)).to(device)
    out = x.new_zeros(6, 3), x.new_zeros(6, 3, dtype=torch.int64)
    compiled(top, device)(x, out)
    assert_topk(out, x.T, 3)


def test_a_compiled_call_names_a_bad_k():
    with pytest.raises(RuntimeError, match="k out of range"):
        compiled(lambda x: topklab.topk(x, 9), "cpu")(torch.ones(2, 8))


def test_a_plan_runs_outside_the_graph_and_is_refused_under_transforms():
    x = make("normal", (3, 50))
    plan = topklab.explain(x, 4).plan
    assert_topk(compiled(lambda x: topklab.topk(x + 0, 4, plan=plan), "cpu", fullgraph=False)(x), x, 4)
    with pytest.raises(topklab.UnsupportedError, match="plan= needs a plain eager call"):
        vmap(lambda row: topklab.topk(row, 4, plan=plan))(x)


@pytest.mark.gpu
def test_compiled_into_cuda_graphs():
    torch.compiler.reset()
    function = torch.compile(lambda x, n: topklab.topk(x + 1, 50, lengths=n), mode="reduce-overhead", fullgraph=True)
    for seed in range(4):
        x, lengths = make("normal", (3, 50257), seed=seed).cuda(), torch.tensor([20, 9000 * seed, 50257]).cuda()
        assert_topk(function(x, lengths), x + 1, 50, lengths=lengths)
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]


def test_export_with_a_dynamic_length():
    class Top(torch.nn.Module):
        def forward(self, x):
            return tuple(topklab.topk(x, x.shape[1] // 5))

    shapes = {"x": {1: torch.export.Dim.DYNAMIC}}
    program = torch.export.export(Top(), (torch.ones(3, 50),), dynamic_shapes=shapes)
    x = make("few_values", (3, 77))
    assert_topk(program.module()(x), x, 15)


def test_tracers_of_real_tensors_record_the_operator():
    def top(x):
        return tuple(topklab.topk(x, 3))

    x = make("normal", (2, 9))
    for traced in (make_fx(top)(torch.ones(2, 9)), torch.jit.trace(top, torch.ones(2, 9))):
        assert_topk(traced(x), x, 3)


def test_meta_and_fake_tensors():
    x = torch.empty(5, 2**40, 3, dtype=torch.bfloat16, device="meta", requires_grad=True)
    values, indices = topklab.topk(x, 7, 1, lengths=torch.empty(15, dtype=torch.int32, device="meta"))
    assert values.shape == indices.shape == (5, 7, 3) and values.is_meta and values.requires_grad
    assert (values.dtype, indices.dtype) == (torch.bfloat16, torch.int64)
    for options, message in (({"k": 4}, "k out of range"), ({"k": 1, "variant": "seive"}, "unknown variant")):
        with pytest.raises((RuntimeError, ValueError), match=message):
            topklab.topk(x, **options)
    with pytest.raises(ValueError, match="int32 indices reach"):
        topklab.topk(x, 7, 1, index_dtype=torch.int32)
    with FakeTensorMode():
        assert topklab.topk(torch.empty(4, 9, device="cuda"), 2).indices.device.type == "cuda"


@pytest.mark.parametrize("ragged", [False, True])
def test_derivatives_against_finite_differences(device, ragged):
    x = make("normal", (6, 3), torch.float64).to(device).requires_grad_()
    lengths = torch.tensor([0, 1, 5], device=device) if ragged else None

    def top(x):
        values, indices = topklab.topk(x, 2, 0, lengths=lengths)
        return values.where(indices >= 0, 0).sin()

    assert torch.autograd.gradcheck(top, x, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(top, x, check_fwd_over_rev=True, check_batched_grad=True)


TRANSFORMS = {
    "grad": grad,
    "grad of grad": lambda f: grad(lambda x: grad(f)(x).square().sum()),
    "jacrev": jacrev,
    "jacfwd": jacfwd,
    "hessian": hessian,
    "jacfwd of jacfwd": lambda f: jacfwd(jacfwd(f)),
    "jacrev of jacfwd": lambda f: jacrev(jacfwd(f)),
    "vmap of grad": lambda f: vmap(grad(f)),
    "grad of vmap": lambda f: grad(lambda x: vmap(f)(x).sum()),
    "functionalize": torch.func.functionalize,
}


@pytest.mark.filterwarnings("error:There is a performance drop")
@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms_equal_those_of_torch_topk(device, name):
    x = make("normal", (3, 7)).to(device)
    ours, theirs = (TRANSFORMS[name](lambda x, f=f: f(x, 3).values.pow(3).sum())(x) for f in (topklab.topk, torch.topk))
    assert ours.count_nonzero() > 0
    assert_same(ours, theirs)


@pytest.mark.parametrize("name", ["vmap of grad", "jvp"])
def test_transforms_inside_a_compiled_function(device, name):
    transform = TRANSFORMS.get(name, lambda f: lambda x: jvp(f, (x,), (x,))[1])
    x = torch.arange(21.0, device=device).view(3, 7)
    ours, theirs = (transform(lambda x, f=f: f(x, 3)[0].square().sum()) for f in (topklab.topk, torch.topk))
    assert_same(compiled(ours, device)(x), theirs(x))


def test_an_empty_slot_has_no_tangent(device):
    x = torch.tensor([[5.0, 7, 9], [1, 3, 2]], device=device)
    with forward_ad.dual_level():
        values = topklab.topk(forward_ad.make_dual(x, x * 10), 2, lengths=torch.tensor([1, 3], device=device)).values
        assert forward_ad.unpack_dual(values).tangent.tolist() == [[50, 0], [30, 20]]


@pytest.mark.parametrize("dim", [0, -1])
def test_vmap_over_any_dimension_of_the_input_or_the_lengths(device, dim):
    xs = make("few_values", (6, 4, 6)).to(device)
    all_lengths = (torch.arange(24, device=device) % 8).view(6, 4)

    def top(x, lengths):
        return topklab.topk(x, 3, dim, lengths=lengths)

    for x_at, lengths_at in ((1, 1), (1, None), (None, 1)):
        given = xs if x_at else xs[:, 0], all_lengths if lengths_at else all_lengths[:, 0]
        values, indices = vmap(top, (x_at, lengths_at))(*given)
        for i in range(4):
            x, lengths = xs[:, i if x_at else 0], all_lengths[:, i if lengths_at else 0]
            assert_topk((values[i], indices[i]), x, 3, dim, lengths=lengths)


def test_vmap_nests_and_takes_scalars(device):
    x = make("few_values", (2, 3, 40)).to(device)
    assert_topk(vmap(vmap(lambda row: topklab.topk(row, 5)))(x), x, 5)
    for k in (0, 1):
        assert_same(tuple(vmap(topklab.topk, (0, None))(x[0, 0], k)), (x[0, 0], x[0, 0].long() * 0))
    with pytest.raises(RuntimeError, match="k out of range"):
        vmap(topklab.topk, (0, None))(x[0, 0], 2)


def test_values_may_be_changed_in_place(device):
    x = torch.tensor([1.0, 5, 3], device=device, requires_grad=True)
    topklab.topk(x, 2).values.mul_(3).sum().backward()
    assert x.grad.tolist() == [0, 3, 3]


def test_an_unsorted_call_repeats_its_order_for_a_checkpoint(device):
    x = make("normal", (8, 9000)).to(device).requires_grad_()
    values, indices = checkpoint(lambda x: topklab.topk(x, 500, sorted=False, variant="sieve"), x, use_reentrant=False)
    assert_topk((values, indices), x, 500)
    upstream = make("normal", (8, 500), seed=1).to(device)
    assert_same(torch.autograd.grad(values, x, upstream)[0].gather(1, indices), upstream)


def test_autocast_and_inference_mode_change_nothing(device):
    x = make("narrow", (3, 300)).to(device)
    with torch.autocast(device, torch.bfloat16), torch.inference_mode():
        results = topklab.topk(x, 5), vmap(lambda row: topklab.topk(row, 5))(x)
    for result in results:
        assert result.values.is_inference()
        assert_topk(result, x, 5)


def test_a_plain_call_skips_the_operator(device, monkeypatch):
    monkeypatch.setattr(paths, "TORCH_OPERATORS", None)
    x = make("normal", (3, 40)).to(device)
    for given in (x, torch.nn.Parameter(x)):
        assert_topk(topklab.topk(given, 5, lengths=torch.full((3,), 40, device=device)), x, 5)


def test_neither_import_nor_a_plain_call_loads_the_compiler():
    code = (
        "import sys, torch, topklab; topklab.topk(torch.ones(9, requires_grad=True), 2).values.sum().backward(); "
        "topklab.route(torch.ones(2, 8), 2); print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "topklab" in loaded and not {"torch._dynamo", "torch._inductor", "sympy", "topklab.lab"} & set(loaded)
