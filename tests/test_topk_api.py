"""topk's arguments, outputs and errors, beside torch.topk's."""

import dataclasses
import subprocess
import sys
import threading

import pytest
import torch

import topklab
from tests.boundaries import problem_of
from tests.inputs import KINDS, make
from tests.oracle import assert_topk, check
from topklab.calls import cache, pieces
from topklab.calls.cache import forget_plans
from topklab.core.device import A100, H100
from topklab.core.keys import DTYPES, dtype_name
from topklab.dispatch import choice
from topklab.dispatch.registry import registry


def empty_pair(device, values=torch.float32, indices=torch.int64):
    return torch.empty(0, dtype=values, device=device), torch.empty(0, dtype=indices, device=device)


@pytest.mark.parametrize("dtype", DTYPES, ids=dtype_name)
@pytest.mark.parametrize("largest", [True, False])
def test_the_default_path_on_the_cpu(dtype, largest):
    x = torch.cat([make(kind, (1, 300), dtype) for kind in KINDS])
    lengths = torch.tensor([0, 1, 5, 8, 9, 299, 300, 301, -4, 77])
    for k in (1, 8, 300):
        check(None, x, k, largest=largest)
        check(None, x.T, k, 0, largest, lengths=lengths)


def test_result_type(device):
    result = topklab.topk(torch.tensor([1.0, 3, 3, 2], device=device), 3)
    assert isinstance(result, torch.return_types.topk)
    assert (result.values.tolist(), result.indices.tolist()) == ([3, 3, 2], [1, 2, 3])


@pytest.mark.parametrize(
    ("shape", "k", "dim"), [((), 0, 0), ((), 1, -1), ((0,), 0, 0), ((0, 4), 2, 1), ((3, 0), 0, 1), ((3, 4), 0, 0)]
)
def test_empty_and_scalar_tensors(device, shape, k, dim):
    x = torch.full(shape, 2.0)
    for ours, theirs in zip(topklab.topk(x.to(device), k, dim), torch.topk(x, k, dim), strict=True):
        assert ours.dtype == theirs.dtype and torch.equal(ours.cpu(), theirs)


REFUSED = {
    "k too large": lambda f, x: f(x, 5),
    "k negative": lambda f, x: f(x, -1),
    "k float": lambda f, x: f(x, 2.0),
    "k bool": lambda f, x: f(x, True),
    "dim too large": lambda f, x: f(x, 1, 2),
    "dim none": lambda f, x: f(x, 1, None),
    "largest int": lambda f, x: f(x, 1, -1, 1),
    "bool": lambda f, x: f(x > 0, 1),
    "complex": lambda f, x: f(x.cfloat(), 1),
    "uint16": lambda f, x: f(x.to(torch.uint16), 1),
    "sparse": lambda f, x: f(x.to_sparse(), 1),
    "list": lambda f, x: f(x.tolist(), 1),
    "scalar k": lambda f, x: f(x[0, 0], 2),
    "no rows": lambda f, x: f(x[:0], 5),
    "out dtype": lambda f, x: f(x, 1, out=empty_pair("cpu", torch.float64)),
    "out index dtype": lambda f, x: f(x, 1, out=empty_pair("cpu", indices=torch.int32)),
    "out single": lambda f, x: f(x, 1, out=torch.empty(0)),
    "out with grad": lambda f, x: f(x.requires_grad_(), 1, out=empty_pair("cpu")),
    "out overlapping": lambda f, x: f(x, 2, out=(torch.empty(1, 2).expand(3, 2), torch.empty(3, 2).long())),
}


@pytest.mark.parametrize("case", REFUSED)
def test_refuses_what_torch_refuses_with_its_exception_type(case):
    for k in (1, 2):  # a call that is already planned must not let its look-alikes through
        topklab.topk(make("normal", (3, 4)), k)
    with pytest.raises((RuntimeError, TypeError, IndexError)) as theirs:
        REFUSED[case](torch.topk, make("normal", (3, 4)))
    with pytest.raises(theirs.type):
        REFUSED[case](topklab.topk, make("normal", (3, 4)))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"variant": "seive"}, ValueError, "unknown variant 'seive'; the variants are sieve"),
        ({"plan": "fast"}, topklab.UnsupportedError, "str is not a plan of the sieve"),
        ({"index_dtype": torch.int16}, TypeError, "index_dtype must be"),
        ({"lengths": [1, 2, 3]}, TypeError, "lengths must be an integer tensor, not list"),
        ({"lengths": torch.ones(3)}, TypeError, "lengths must be an integer tensor, not torch.float32"),
        ({"lengths": torch.ones(4).int()}, RuntimeError, r"one entry per row, in shape \(3,\), not \(4,\)"),
        ({"lengths": torch.ones(3, device="meta").int()}, RuntimeError, "must be on one device"),
    ],
)
def test_errors_name_their_cause(options, error, message):
    with pytest.raises(error, match=message):
        topklab.topk(torch.ones(3, 4), 2, **options)


def test_int32_indices_are_refused_where_they_would_wrap():
    with pytest.raises(ValueError, match="int32 indices reach"):
        topklab.topk(torch.ones(1).expand(2**31 + 1), 1, index_dtype=torch.int32)


def test_out_is_resized_and_returned(device):
    x, out = make("normal", (3, 40)).to(device), empty_pair(device)
    result = topklab.topk(x, 5, out=out)
    assert result.values is out[0] and result.indices is out[1]
    assert_topk(out, x, 5)
    with pytest.warns(UserWarning, match="resized"):
        topklab.topk(x, 2, out=out)
    assert_topk(out, x, 2)


def test_out_may_be_the_input(device):
    x = make("normal", (3, 5000)).to(device)
    before = x.clone()
    assert_topk(topklab.topk(x, 5000, out=(x, torch.empty_like(x, dtype=torch.int64))), before, 5000)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int32, torch.int64], ids=dtype_name)
def test_lengths_in_any_integer_dtype_and_layout(device, dtype):
    x = make("normal", (2, 50, 3)).to(device)
    lengths = torch.tensor([[0, 60], [2, 4], [50, 7]], dtype=dtype, device=device).T
    for given in (lengths, lengths.flatten(), lengths[:, None]):
        assert_topk(topklab.topk(x, 4, 1, lengths=given), x, 4, 1, lengths=lengths)


def test_strides_that_fold_into_no_problem_go_in_slabs(device):
    x = make("normal", (7, 6, 5, 9, 700)).to(device)[:, :5, :3, :8]
    assert x.nbytes > 2 << 20
    for dim in (4, 1):
        lengths = torch.arange(x.numel() // x.shape[dim], device=device) % (x.shape[dim] + 1)
        check(None, x, 3, dim)
        if dim == 4:
            check(None, x, 3, dim, lengths=lengths)


PIECEWISE = {
    "whole_copy": (lambda x: x.view(6, 4, 5, 64).transpose(1, 2), 2, 0, True),
    "written_directly": (lambda x: x.view(3, 5, 8, 64)[:, :4, :4], 3, 1, False),
    "transposed": (lambda x: x.view(6, 4, 5, 64).transpose(1, 2), 3, 0, False),
    "channels_last": (lambda x: x.view(2, 12, 20, 16).permute(0, 3, 1, 2), 3, 0, False),
    "gaps_copied": (lambda x: x.view(4, 5, 6, 4, 16)[:, :3, :4, :3, 1:], 4, 1, True),
    "gaps_in_place": (lambda x: x.view(4, 5, 6, 64)[:, :3, :4, 1:], 3, 1, False),
    "gaps_along_the_middle": (lambda x: x.view(4, 4, 5, 6, 16)[:3, :, :3, :4, ::3], 1, 2, False),
}


@pytest.mark.parametrize("name", PIECEWISE)
def test_a_view_whose_strides_do_not_fold_is_planned_once_and_run_in_pieces(real_kernels, name, monkeypatch):
    view, dim, looped, copies = PIECEWISE[name]
    monkeypatch.setattr(pieces, "_MAX_COPIED_BYTES", (4000 if looped else 1 << 20) if copies else 0)
    monkeypatch.setattr(pieces, "_MAX_COPIED_SHARE", 0)
    forget_plans()
    x = view(make("few_values", (7680,)).to(real_kernels))
    _, cut = pieces.problem_and_pieces(x, 3, dim)
    assert (len(cut.looped), cut.copies) == (looped, copies)
    lengths = torch.arange(x.numel() // x.shape[dim], device=x.device) % (x.shape[dim] + 1)
    for given in (None, lengths):
        check("sieve", x, 3, dim, lengths=given)
    for keepdim in (False, True):
        ours, theirs = topklab.max(x, dim, keepdim, variant="plane"), x.cpu().max(dim, keepdim)
        assert all(torch.equal(a.cpu(), b) for a, b in zip(ours, theirs, strict=True))
    monkeypatch.setattr(choice, "choose", None)
    check("sieve", x, 3, dim)
    forget_plans()


def test_a_full_cache_drops_one_call_at_a_time(monkeypatch):
    monkeypatch.setattr(cache, "_MAX_CALLS", 3)
    forget_plans()
    for n in range(2, 9):
        topklab.topk(torch.ones(n), 1)
    assert [call[2] for call in cache.CALLS] == [(6,), (7,), (8,)]


def test_a_variant_refuses_an_option_that_it_does_not_declare(monkeypatch):
    x = torch.ones(3, 9)
    plain = dataclasses.replace(topklab.variants()["sieve"], name="plain", options=())
    monkeypatch.setitem(registry(), "plain", plain)
    assert topklab.topk(x, 2, variant="plain").indices.tolist() == [[0, 1]] * 3
    for options in ({"largest": False}, {"sorted": False}, {"lengths": x[:, 0].int()}, {"index_dtype": torch.int32}):
        with pytest.raises(topklab.UnsupportedError, match=f"does not support {next(iter(options))}"):
            topklab.topk(x, 2, variant="plain", **options)
    forget_plans()


def test_a_plan_may_not_have_larger_clusters_than_the_gpu():
    x, small = torch.empty(1, 200000, device="meta"), dataclasses.replace(H100, max_cluster_blocks=8)
    plan = topklab.explain(x, 50, device=H100).plan
    sixteen = dataclasses.replace(plan, sieve=dataclasses.replace(plan.sieve, cluster=16))
    assert topklab.explain(x, 50, plan=sixteen, device=H100).plan == sixteen
    with pytest.raises(topklab.UnsupportedError, match="cluster must be one of"):
        topklab.explain(x, 50, plan=sixteen, device=small)
    for limit in (1, 2, 4):
        for n in (20000, 200000, 2000000):
            problem, gpu = problem_of(1, n, 50), dataclasses.replace(H100, max_cluster_blocks=limit)
            variant, plan, _ = choice.choose(problem, gpu)
            assert all(stage.cluster <= limit for stage in variant.program(problem, plan, False).stages)


def test_explain_takes_any_name_of_a_gpu(device):
    x = torch.empty(3, 9, device="meta")
    for name in ("cuda", "cuda:0", 0, torch.device("cuda")):
        if torch.cuda.is_available():
            assert topklab.explain(x, 2, device=name).device.name == torch.cuda.get_device_name()
        else:
            with pytest.raises(ValueError, match="names no GPU of this machine"):
                topklab.explain(x, 2, device=name)
    with pytest.raises(ValueError, match="names no GPU"):
        topklab.explain(x, 2, device="cpu")


def test_a_lazily_negated_view(device):
    x = make("normal", (3, 40)).to(device)
    assert_topk(topklab.topk(x._neg_view(), 5), -x, 5)


def test_a_copy_on_write_input_stays_shared(device):
    x = make("normal", (3, 40)).to(device)
    lazy = x._lazy_clone()
    result = topklab.topk(lazy, 5)
    assert torch._C._is_cow_tensor(lazy)
    assert_topk(result, x, 5)


def test_empty_slots_get_no_gradient(device):
    x = torch.tensor([[5.0, 7, 9], [1, 3, 2]], device=device, requires_grad=True)
    values, _ = topklab.topk(x, 2, lengths=torch.tensor([1, 3], device=device), index_dtype=torch.int32)
    values.backward(torch.tensor([[1.0, 10], [100, 1000]], device=device))
    assert values.tolist() == [[5, -torch.inf], [3, 2]]
    assert x.grad.tolist() == [[1, 0, 0], [0, 100, 1000]]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=dtype_name)
def test_values_keep_their_bits_under_autograd(device, dtype):
    x = make("specials", (4, 60), dtype).to(device).requires_grad_()
    assert_topk(topklab.topk(x, 30), x, 30)


def test_unsorted_order_repeats_under_deterministic_algorithms(device):
    x = make("few_values", (64, 9000)).to(device)
    torch.use_deterministic_algorithms(True)
    try:
        first, *others = (topklab.topk(x, 500, sorted=False) for _ in range(4))
    finally:
        torch.use_deterministic_algorithms(False)
    assert all(torch.equal(other.indices, first.indices) for other in others)


def test_calls_from_new_threads(device):
    inputs = [make("normal", (8, 3000), seed=seed).to(device) for seed in range(4)]
    topklab.topk(inputs[0], 9)
    results = [None] * len(inputs)

    def work(number):
        results[number] = [topklab.topk(inputs[number], 9) for _ in range(50)]

    threads = [threading.Thread(target=work, args=(number,)) for number in range(len(inputs))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for x, calls in zip(inputs, results, strict=True):
        assert_topk(calls[0], x, 9)
        assert all(torch.equal(call.indices, calls[0].indices) for call in calls)


@pytest.mark.gpu
def test_the_input_may_be_on_another_gpu():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    check(None, make("normal", (8, 3000)).to("cuda:1"), 9)
    assert torch.cuda.current_device() == 0


def test_explain_needs_no_data_and_its_plan_can_be_edited():
    explained = topklab.explain(torch.empty(64, 20000, device="meta"), 50)
    assert explained.variant == "sieve" and set(explained.others) == set(topklab.variants()) - {"sieve"}
    assert all(0 < kernel.registers <= 64 for kernel in explained.kernels) and "registers" in repr(explained)
    assert topklab.explain(torch.empty(1, 200000, device="meta"), 50, device=A100).plan.sieve.cluster == 1

    x = make("normal", (64, 20000))
    edited = dataclasses.replace(explained.plan, sieve=dataclasses.replace(explained.plan.sieve, sample_rank=1))
    check("sieve", x, 50, plan=edited)
    broken = dataclasses.replace(explained.plan, sieve=dataclasses.replace(explained.plan.sieve, threads=100))
    with pytest.raises(topklab.UnsupportedError, match="threads must be a power of two"):
        topklab.topk(x, 50, plan=broken)


def test_variants_show_as_a_table():
    listed = topklab.variants()
    assert listed["sieve"].promises.whole_contract
    assert repr(listed).count("\n") == listed._repr_html_().count("<tr>") == len(listed) + 1


def test_import_is_light():
    heavy = ("triton", "cupy", "cutlass", "pandas", "altair", "papermill", "cuda.core", "typer")
    code = "import sys, torch; old = set(sys.modules); import topklab; topklab.variants(); print(*{*sys.modules} - old)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "topklab" in loaded and not set(heavy) & set(loaded)
