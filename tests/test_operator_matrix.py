"""Every operator against every feature of PyTorch. Each cell gives torch's result, or a clear refusal."""

import inspect
import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.func import functionalize, grad, jacfwd, jacrev, jvp, vmap
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

import topklab
from tests.operator_forms import FORMS, as_tuple, assert_same, distinct
from tests.test_torch_topk import compiled
from topklab.calls import eager, library
from topklab.calls.entry_point import PUBLIC_FUNCTIONS
from topklab.core.device import A100

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.(script|trace|trace_method):DeprecationWarning")
every_form = pytest.mark.parametrize("form", FORMS)
differentiable_forms = pytest.mark.parametrize("form", [each for each in FORMS if each.values[0].is_differentiable])


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def x(device):
    return distinct().to(device)


@pytest.fixture
def tensors(form, x):
    return form.tensors_for(x)


@pytest.fixture
def both(form, x, tensors):
    """Our function and torch's, of x alone. A plain call comes first, so that each feature meets its shortcut."""
    form.ours(x, tensors)
    return (lambda x: form.ours(x, tensors)), (lambda x: form.theirs(x, tensors))


def loss_of(function):
    """Every entry of the first result has its own weight, so a gradient that lands in a wrong place shows."""

    def loss(x):
        first = function(x)[0]
        return (first.square() * torch.arange(1, first.numel() + 1, device=x.device).view(first.shape) / 64).sum()

    return loss


def looped(function, dim):
    """What vmap must give."""
    return lambda batch: tuple(map(torch.stack, zip(*map(function, batch.unbind(dim)), strict=True)))


def test_the_matrix_holds_every_public_operator():
    assert {each.values[0].name for each in FORMS} == set(PUBLIC_FUNCTIONS) >= {"topk", "max", "route", "sample"}


@every_form
def test_eager(form, x, both):
    ours, theirs = both
    for view in (x, x.transpose(0, 1).contiguous().transpose(0, 1), torch.cat([x, x], 2)[..., 1:33], (-x)._neg_view()):
        results = ours(view)
        assert_same(form, results, theirs(view.resolve_neg()))
        assert all(result.is_contiguous() for result in results)


@every_form
def test_compile_as_one_graph_for_every_shape(form, device):
    function = compiled(form.ours, device, dynamic=True)
    for shape in ((6, 5, 40), (7, 9, 72)):
        x = distinct(shape).to(device).requires_grad_()
        ours, theirs = (call(x, form.tensors_for(x)) for call in (function, form.theirs))
        assert_same(form, ours, theirs)
        if form.is_differentiable:
            assert_same(form, *(torch.autograd.grad(loss_of(lambda _, r=r: r)(x), x) for r in (ours, theirs)))


@every_form
@pytest.mark.parametrize("strict", [False, True])
def test_export_save_and_load(form, x, tensors, strict):
    class Module(torch.nn.Module):
        def forward(self, x, tensors):
            return form.ours(x, tensors)

    torch.export.save(
        torch.export.export(Module(), (torch.zeros_like(x), tensors), strict=strict), file := io.BytesIO()
    )
    assert_same(form, torch.export.load(file).module()(x, tensors), form.theirs(x, tensors))


@every_form
@pytest.mark.parametrize("options", [{}, {"pre_dispatch": True}, {"tracing_mode": "symbolic"}], ids=str)
def test_make_fx_and_run_on_new_data(form, x, tensors, options):
    form.ours(x, tensors)
    graph = make_fx(lambda x, tensors: form.ours(x, tensors), **options)(torch.zeros_like(x), tensors)
    assert "topklab" in graph.code
    assert_same(form, graph(x, tensors), form.theirs(x, tensors))


@every_form
@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
def test_jit_trace_and_run_on_new_data(form, x, both):
    ours, theirs = both
    assert_same(form, torch.jit.trace(ours, torch.zeros_like(x))(x), theirs(x))


@every_form
def test_opcheck(form, x, tensors):
    request, inputs, _ = form.function.parse(x.requires_grad_(), **form.options | tensors)
    registered = library.TORCH_OPERATORS[form.function.operator.name]
    checks = ("test_schema", "test_autograd_registration", "test_faketensor")
    torch.library.opcheck(registered.overload, registered.flatten(request, inputs), test_utils=checks)


@every_form
def test_a_dispatch_mode_sees_the_operator(form, x, both):
    class Recording(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            seen.append(function.namespace)
            return function(*arguments, **keywords or {})

    seen = []
    with Recording():
        results = both[0](x)
    assert seen == ["topklab"]
    assert_same(form, results, both[1](x))


@every_form
def test_only_a_differentiable_result_requires_grad(form, x, both):
    ours, theirs = (function(x.requires_grad_()) for function in both)
    assert [result.requires_grad for result in ours] == [result.requires_grad for result in theirs]


@differentiable_forms
def test_backward_and_double_backward(form, x, both):
    def derivatives(function):
        (once,) = torch.autograd.grad(loss_of(function)(x), x)
        (first,) = torch.autograd.grad(loss_of(function)(x), x, create_graph=True)
        return once, first, torch.autograd.grad(first, x, distinct(seed=1).to(x.device))[0]

    x.requires_grad_()
    ours, theirs = map(derivatives, both)
    assert ours[0].count_nonzero() > 0
    assert_same(form, ours, theirs)


@every_form
def test_forward_mode(form, x, both):
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, distinct(seed=1).to(x.device))
        ours, theirs = ([tuple(forward_ad.unpack_dual(result)) for result in function(dual)] for function in both)
    assert (ours[0][1] is not None) == form.is_differentiable
    assert_same(form, ours, theirs)


@every_form
@pytest.mark.filterwarnings("error:There is a performance drop")
def test_vmap_and_functionalize(form, x, both):
    batch = torch.stack([x, x.flip(0, 2)], 2)
    nested = torch.stack([batch, -batch])
    assert_same(form, vmap(both[0], 2)(batch), looped(both[1], 2)(batch))
    assert_same(form, vmap(vmap(both[0], 2))(nested), looped(looped(both[1], 2), 0)(nested))
    assert_same(form, functionalize(both[0])(x), both[1](x))


TRANSFORMS = {
    "grad": grad,
    "jacrev": jacrev,
    "jacfwd": jacfwd,
    "jvp of grad": lambda f: lambda x: jvp(grad(f), (x,), (x,))[1],
    "vmap of grad": lambda f: lambda x: vmap(grad(f))(torch.stack([x, -x])),
    "grad of vmap": lambda f: grad(lambda x: vmap(f)(torch.stack([x, -x])).sum()),
}


@differentiable_forms
@pytest.mark.parametrize("name", TRANSFORMS)
def test_torch_func(form, x, both, name):
    assert_same(form, *(TRANSFORMS[name](loss_of(function))(x) for function in both))


@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.parametrize("function", ["max", "min"])
def test_elements_that_tie_for_a_whole_tensor_share_its_derivative(function, name, device):
    x = torch.tensor([[2.0, -2, 1, 2], [-2, 0, 2, -2], [2, 1, -2, 0]], device=device)
    ours, theirs = (TRANSFORMS[name](f)(x) for f in (PUBLIC_FUNCTIONS[function], getattr(torch, function)))
    assert torch.equal(ours, theirs)


@differentiable_forms
@pytest.mark.parametrize("changed", ["input", "first result", "last result"])
def test_changes_in_place_around_the_call(form, x, both, changed):
    def gradient(function):
        given = x * 1
        results = function(given)
        {"input": given, "first result": results[0], "last result": results[-1]}[changed].mul_(
            0 if changed == "last result" else 2
        )
        try:
            return torch.autograd.grad(loss_of(lambda _: results)(x), x)
        except RuntimeError as error:
            assert "modified by an inplace operation" in str(error)

    x.requires_grad_()
    ours, theirs = map(gradient, both)
    if hasattr(torch, form.name):
        assert (ours is None) == (theirs is None)
    if ours is not None and theirs is not None:
        assert_same(form, ours, theirs)


@every_form
def test_autocast_and_inference_mode_change_nothing(form, x, both, device):
    with torch.autocast(device, torch.bfloat16), torch.inference_mode():
        results = both[0](x)
    assert all(result.is_inference() for result in results)
    assert_same(form, results, both[1](x))


@every_form
@pytest.mark.parametrize("device", [pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_cuda_graph_replays_on_new_data(form, x, both):
    ours, theirs = both
    ours(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = ours(x)
    x.copy_(distinct(seed=1))
    graph.replay()
    assert_same(form, results, theirs(x))


@pytest.fixture
def mesh(device, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield dist.device_mesh.DeviceMesh.from_group(dist.group.WORLD, device)
    dist.destroy_process_group()


@every_form
def test_dtensor(form, x, tensors, mesh):
    from torch.distributed.tensor import DTensor, Replicate

    def replicated(tensor):
        return DTensor.from_local(tensor, mesh, [Replicate()])

    results = form.ours(replicated(x), {name: replicated(tensor) for name, tensor in tensors.items()})
    assert_same(form, tuple(result.to_local() for result in results), form.theirs(x, tensors))
    request, inputs, _ = form.function.parse(replicated(x), **form.options | tensors)
    with pytest.raises(TypeError, match="this DTensor has none"):  # The last line of defence, which `warmup` meets.
        eager.run(form.function.operator, request, inputs)
    with pytest.raises(TypeError, match="this DTensor has none"):
        topklab.trace(replicated(x), 2)


def test_dtensors_that_are_sharded_over_two_processes(tmp_path):
    command = [sys.executable, "-m", "tests.dtensor_processes", str(tmp_path / "store")]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    assert done.stdout.split() == [str(3 * len(FORMS))] * 2


@every_form
def test_meta_and_fake_tensors(form):
    x = distinct()
    expected = [(result.shape, result.dtype) for result in form.theirs(x, form.tensors_for(x))]
    on_meta = form.ours(x.to("meta"), form.tensors_for(x.to("meta")))
    assert [(result.shape, result.dtype) for result in on_meta] == expected and on_meta[0].is_meta
    tensors = form.tensors_for(x)
    with FakeTensorMode() as mode:
        fake = form.ours(mode.from_tensor(x), {name: mode.from_tensor(tensor) for name, tensor in tensors.items()})
    assert [(result.shape, result.dtype) for result in fake] == expected


@every_form
def test_numpy_and_cupy_arrays(form, x, tensors, device):
    xp = np if device == "cpu" else pytest.importorskip("cupy")
    arrays = {name: xp.asarray(tensor.cpu().numpy()) for name, tensor in tensors.items()}
    results = form.ours(xp.asarray(x.cpu().numpy()), arrays)
    assert all(type(result) is xp.ndarray for result in results)
    assert_same(form, tuple(torch.as_tensor(result, device=device) for result in results), form.theirs(x, tensors))


@every_form
def test_every_spelling_that_torch_takes(form, x, tensors):
    if not hasattr(torch, form.name):
        pytest.skip("torch has no such function")
    expected, options = form.theirs(x, tensors), form.options | tensors
    numpys = {{"dim": "axis", "keepdim": "keepdims"}.get(name, name): value for name, value in options.items()}
    numbers = {name: np.int64(value) if type(value) is int else value for name, value in options.items()}
    tensor_k = options | ({"k": torch.tensor(options["k"])} if "k" in options else {})
    for first in ("input", "x", "a", "x1"):
        for keywords in (options, numpys, numbers, tensor_k, options | {"out": None}):
            assert_same(form, as_tuple(form.function(**{first: x}, **keywords)), expected)
    positional = inspect.signature(form.function).bind(x, **options)
    positional.apply_defaults()
    assert_same(form, as_tuple(form.function(*positional.args, **positional.kwargs)), expected)
    with pytest.raises(TypeError, match="name the same parameter"):
        form.function(x, dim=0, axis=1)
    with pytest.raises(TypeError, match="multiple values"):
        form.function(x, input=x, **options)


@every_form
@pytest.mark.parametrize("through", ["eager", "compile"])
def test_out(form, x, tensors, through, device):
    if "out" not in inspect.signature(form.function).parameters:
        pytest.skip("the function has no out=")

    def call(x, out):
        return as_tuple(form.function(x, **(form.options | tensors), out=out if len(out) > 1 else out[0]))

    expected = form.theirs(x, tensors)
    dense = [torch.zeros_like(result) for result in expected]
    strided = [torch.stack([each, each], -1)[..., 0] for each in dense]
    for out in (dense, strided) if through == "eager" else (dense,):
        results = (call if through == "eager" else compiled(call, device))(x, out)
        assert all(result is target for result, target in zip(results, out, strict=True))
        assert_same(form, results, expected)
    with pytest.raises(RuntimeError, match="out must be torch"):
        call(x, [each.to(torch.int16) for each in dense])


@every_form
def test_no_kernel_gets_a_tensor_without_memory_of_its_own(form, x, tensors, both, monkeypatch):
    ours, theirs = both
    run = eager.run

    def checked_run(operator, request, inputs, *more, **options):
        assert all(type(each) is torch.Tensor and each.data_ptr() for each in inputs if torch.is_tensor(each))
        return run(operator, request, inputs, *more, **options)

    with monkeypatch.context() as patch:
        patch.setattr(eager, "run", checked_run)
        zeros = torch._efficientzerotensor(x.shape, device=x.device)
        assert_same(form, ours(zeros), ours(torch.zeros_like(x)))
        escaped = []
        grad(lambda x: escaped.append(x) or x.sum())(x)
        assert_same(form, ours(escaped[0]), theirs(x))
        functional = ours(torch._to_functional_tensor(x))
        assert_same(form, tuple(map(torch._from_functional_tensor, functional)), theirs(x))
    for name in (None, *tensors):
        freed = (x if name is None else tensors[name]).clone()
        freed.untyped_storage().resize_(0)
        with pytest.raises(RuntimeError, match="its storage has been freed"):
            form.ours(freed, tensors) if name is None else form.ours(x, tensors | {name: freed})
    with pytest.raises(NotImplementedError, match="must be a dense tensor"):
        ours(x.to_sparse())
    with pytest.raises(TypeError, match="not list"):
        ours(x.tolist())


@every_form
def test_explain_and_warmup(form, x, tensors):
    options = form.options | tensors
    explained = form.function.explain(x, **options)
    assert explained.kernels and explained.problem.summary in repr(explained)
    assert {kernel.name for kernel in explained.kernels} <= set(form.function.warmup(x, **options))
    if "plan" in inspect.signature(form.function).parameters:
        assert_same(form, as_tuple(form.function(x, **options, plan=explained)), form.theirs(x, tensors))
        with pytest.raises(TypeError, match="plan must be one from explain"):
            form.function(x, **options, plan=[explained.plan])
    arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
    assert form.function.explain(x.cpu().numpy(), **form.options | arrays, device=A100).device is A100
