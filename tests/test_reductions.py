"""max, min, argmax and argmin against torch on the CPU, and every form of the instruction under them."""

import math

import pytest
import torch

import topklab
from tests.emulator import emulated
from tests.inputs import KINDS, make
from tests.oracle import expected_indices
from topklab.core.keys import DTYPES, bits_of, dtype_name
from topklab.ops.extremes.reduce import plan_reduce, reduce

NAMES = ("max", "min")


def same_bits(ours, theirs):
    return (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape) and torch.equal(
        bits_of(ours.cpu()), bits_of(theirs)
    )


def same_numbers(ours, theirs):
    torch.testing.assert_close(ours.cpu(), theirs, rtol=0, atol=0, equal_nan=True)


def check_along(name, x, dim, **options):
    """torch's indices, and the input's own bits there."""
    indices = getattr(torch, name)(x.cpu(), dim, True).indices
    result = getattr(topklab, name)(x, dim, True, **options)
    assert same_bits(result.indices, indices), (name, x.shape, x.stride(), dim, options)
    assert same_bits(result.values, bits_of(x.cpu()).gather(dim, indices).view(x.dtype))


def check_whole(name, x):
    value = getattr(topklab, name)(x)
    same_numbers(value, getattr(torch, name)(x.cpu()))
    assert (bits_of(x) == bits_of(value)).any()
    assert same_bits(getattr(topklab, f"arg{name}")(x), getattr(torch, f"arg{name}")(x.cpu()))


def hard_rows(n, dtype):
    rows = torch.cat([make(kind, (2, n), dtype) for kind in KINDS])
    if not dtype.is_floating_point:
        limits = torch.iinfo(dtype)
        return torch.cat([rows, torch.tensor([limits.min, limits.max] * 2, dtype=dtype)[:, None].expand(4, n)])
    numbers = torch.where(rows[2:6].isnan(), 0, rows[2:6])
    zeros, denormals = rows[:2] * 0, rows[:2] * (torch.finfo(dtype).tiny / 8)
    ends = torch.tensor([-math.inf, math.inf, math.nan, -0.0], dtype=dtype)[:, None].expand(4, n)
    return torch.cat([rows, numbers, zeros, denormals, ends])


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("dtype", DTYPES, ids=dtype_name)
def test_extremes_of_every_dtype(device, name, dtype):
    x = hard_rows(1001, dtype).to(device)
    check_along(name, x, 1)
    check_along(name, x.T.contiguous(), 0)
    values = reduce(x, name, outputs="values").values
    same_numbers(values, getattr(torch, name)(x.cpu(), 1, True).values)
    assert (bits_of(x) == bits_of(values)).any(1).all()
    assert same_bits(values, reduce(x.cpu(), name, outputs="values").values)


SHAPES = [(1,), (3, 5), (70, 64), (33, 2048), (2, 70001), (300, 3), (5, 130, 12), (3, 1, 40), (2100, 260), (1 << 20,)]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_extremes_of_every_axis(device, shape):
    for kind in ("normal", "few_values"):
        x = make(kind, shape).to(device)
        check_whole("max", x)
        for dim in range(x.ndim):
            check_along("max", x, dim)


@pytest.mark.parametrize("variant", ["unit", "plane", "cube"])
@pytest.mark.parametrize("name", NAMES)
def test_extremes_by_a_named_routine(device, variant, name):
    x = hard_rows(1001, torch.float32).to(device)
    check_along(name, x, 1, variant=variant)
    check_along(name, x.T.contiguous(), 0, variant=variant)


VIEWS = {
    "misaligned": lambda x: x.flatten()[3 : 3 + 6 * 1201].view(6, 1201),
    "hidden_columns": lambda x: x[0, :, :1200],
    "permuted": lambda x: x.permute(2, 0, 1),
    "every_third": lambda x: x[2, ::2, ::3],
    "three_batch_dims": lambda x: x.view(4, 12, 10, 128)[:, :5, :3],
    "expanded": lambda x: x[0, :1, :500].expand(5, 500),
    "negated": lambda x: torch._neg_view(x[0]),
}


@pytest.mark.parametrize("view", VIEWS)
def test_extremes_of_views(device, view):
    x = VIEWS[view](make("few_values", (4, 12, 1280)).to(device))
    same_numbers(topklab.max(x), x.cpu().max())
    assert topklab.argmax(x) == x.cpu().argmax()
    for dim in range(x.ndim):
        for ours, theirs in zip(topklab.max(x, dim), x.cpu().max(dim), strict=True):
            same_numbers(ours, theirs)


def outcome(call, *arguments):
    try:
        result = call(*arguments)
    except (TypeError, IndexError, RuntimeError) as error:
        return next(kind for kind in (TypeError, IndexError, RuntimeError) if isinstance(error, kind))
    return type(result), [(t.shape, t.dtype, t.tolist()) for t in (result if isinstance(result, tuple) else [result])]


@pytest.mark.parametrize("name", ["max", "min", "argmax", "argmin"])
def test_signatures_and_exceptions_are_torchs(name):
    inputs = [make("normal", shape) for shape in ((), (1,), (2, 3, 4), (0, 3), (0, 0))]
    inputs += [torch.tensor([[False, True, True], [False] * 3]), torch.zeros(3, dtype=torch.cfloat), [1.0]]
    calls = [(), (0,), (1,), (-1, True), (0, False), (3,), (-4,), (0, 1), (1.0,), (True,), ((0, 1),)]
    calls += [(None,), (None, True)] * name.startswith("arg")
    for x in inputs:
        for given in calls:
            ours, theirs = (outcome(getattr(module, name), x, *given) for module in (topklab, torch))
            # With two faults in one call, either may be named.
            assert ours == theirs or (isinstance(theirs, type) and ours is RuntimeError and x.dtype != torch.float32)


def test_whole_tensor_keeps_its_dims_on_request():
    assert topklab.max(torch.arange(6).view(2, 3), None, True).tolist() == [[5]]


def test_a_second_tensor_is_not_taken_for_a_dim():
    with pytest.raises(TypeError, match=r"torch\.maximum"):
        topklab.max(torch.zeros(2, 2), torch.tensor(1))


def test_extremes_into_out(device):
    x = make("normal", (4, 6)).to(device)
    values, indices = x.new_full((8,), 9), x.new_empty(0, dtype=torch.int64)
    result = topklab.max(x, 1, out=(values[::2], indices))
    assert result.indices is indices and torch.equal(indices, x.argmax(1))
    assert torch.equal(values[::2], x.amax(1)) and (values[1::2] == 9).all()
    assert topklab.argmax(x, 1, out=indices.zero_()) is indices and torch.equal(indices, x.argmax(1))
    with pytest.raises(RuntimeError, match=r"out must be torch\.int64"):
        topklab.argmax(x, 1, out=values)
    with pytest.raises(RuntimeError, match="automatic differentiation"):
        topklab.max(x.requires_grad_(), out=values[0])


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("kind", ["few_values", "specials"])
@pytest.mark.parametrize("given", [(), (0,), (-1,), (1, True)], ids=str)
def test_gradients_of_extremes_are_torchs(device, name, kind, given):
    def gradient(module, x):
        result = getattr(module, name)(x.requires_grad_(), *given)
        values = result.values if given else result
        return torch.autograd.grad(values, x, make("normal", values.shape, seed=1).to(x.device))[0]

    x = make(kind, (5, 7, 9))
    same_numbers(gradient(topklab, x.to(device)), gradient(torch, x))


def test_extremes_under_torch_compile():
    def f(x):
        return topklab.max(x * 2, 1).values + topklab.argmin(x) + topklab.min(x)

    x = make("normal", (4, 6))
    assert torch.equal(torch.compile(f, backend="eager")(x), f(x))


def check_reduce(x, instruction, dim, k, outputs, **options):
    rows = x.cpu().movedim(dim, -1)
    indices = expected_indices(rows, k, instruction == "largest").movedim(-1, dim)
    result = reduce(x, instruction, dim, k, outputs=outputs, **options)
    assert (result.values is None, result.indices is None) == (outputs == "indices", outputs == "values")
    if outputs != "values":
        assert same_bits(result.indices, indices.to(options.get("index_dtype", torch.int64)))
    if outputs != "indices":
        same_numbers(result.values, x.cpu().gather(dim, indices).to(options.get("value_dtype", x.dtype)))


FORMS = {
    "values": (torch.float16, "smallest", 5, "values", {}),
    "values_rolled": (torch.float64, "largest", 40, "values", {}),
    "indices": (torch.float32, "largest", 3, "indices", {"index_dtype": torch.int32}),
    "widened": (torch.bfloat16, "largest", 2, "both", {"value_dtype": torch.float32, "index_dtype": torch.int32}),
    "widened_integers": (torch.int8, "smallest", 2, "both", {"value_dtype": torch.int32}),
}


@pytest.mark.parametrize("form", FORMS)
def test_reduce_forms(device, form):
    dtype, instruction, k, outputs, options = FORMS[form]
    x = hard_rows(400, dtype).to(device)
    check_reduce(x, instruction, 1, k, outputs, **options)
    check_reduce(x.T.contiguous(), instruction, 0, k, outputs, variant="cube", **options)


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        (("sum",), {}, ValueError, "instruction must be one of"),
        (("max", 1, 2), {}, ValueError, "keeps one entry"),
        (("largest", 1, 7), {}, RuntimeError, "k out of range"),
        (("max",), {"outputs": "none"}, ValueError, "outputs must be one of"),
        (("max",), {"variant": "sieve"}, ValueError, "variant must be one of"),
        (("max",), {"value_dtype": torch.float16}, TypeError, "cannot be written as"),
        (("max",), {"index_dtype": torch.int16}, TypeError, "index_dtype"),
        (("max",), {"plan": 3}, topklab.UnsupportedError, "must be a ReducePlan"),
    ],
)
def test_reduce_names_what_is_wrong(arguments, options, error, message):
    with pytest.raises(error, match=message):
        reduce(torch.zeros(4, 6), *arguments, **options)


def split_extremes(device):
    """Misaligned heads and tails, perpendicular vectors, shuffles, shared memory and the second launch."""
    x = hard_rows(1001, torch.float16).to(device)
    for view, dim, columns in ((x, 1, 1), (x.T.contiguous(), 0, 4)):
        plan = plan_reduce(view, "min", dim).forcing(threads=128, team=128 // columns, columns=columns, splits=3)
        check_along("min", view, dim, plan=plan)


def test_emulated_extremes():
    with emulated():
        split_extremes("cpu")


@pytest.mark.gpu
@pytest.mark.sanitize
def test_small_extremes_on_the_gpu():
    split_extremes("cuda")


@pytest.mark.gpu
@pytest.mark.parametrize("dim", [0, 1])
def test_extremes_replay_in_a_graph(dim):
    x = make("normal", (4096, 512)).cuda()
    topklab.argmax(x, dim), topklab.max(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        indices, value = topklab.argmax(x, dim), topklab.max(x)
    for seed in (1, 2):
        x.copy_(make("normal", x.shape, seed=seed))
        graph.replay()
        assert torch.equal(indices, x.argmax(dim)) and value == x.max()


@pytest.mark.gpu
@pytest.mark.huge
def test_extremes_past_32_bits():
    x = torch.zeros(2**32 + 4096, dtype=torch.int8, device="cuda")
    x[2**32 + 5] = x[2**32 + 4000] = 1
    assert topklab.argmax(x) == 2**32 + 5 and topklab.max(x) == 1
    assert topklab.argmax(x.view(-1, 4096), 0)[[5, 4000, 6]].tolist() == [2**20, 2**20, 0]
