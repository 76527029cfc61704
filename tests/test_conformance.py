"""Every registered variant against a stable sort: its model on the CPU, and its kernels on a GPU."""

import dataclasses

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import topklab
from tests.boundaries import LINES, boundaries, shape_of
from tests.inputs import KINDS, make
from tests.oracle import assert_topk, check
from topklab.calls.cache import forget_plans
from topklab.core.keys import DTYPES, dtype_name
from topklab.dispatch.registry import registry
from topklab.kernels.variant import Refusal
from topklab.runtime.devices import device_of

pytestmark = pytest.mark.parametrize("variant", list(topklab.variants()))


def some_ran(outcomes):
    """`check` has made sure that each refusal is one that the variant declares."""
    if not any(list(outcomes)):
        pytest.skip("outside the variant's declared limits")


def test_a_variant_takes_an_ordinary_input(variant, device):
    for dtype in topklab.variants()[variant].dtypes:
        assert check(variant, make("normal", (5, 200), dtype).to(device), 7)


def test_the_tests_notice_a_refusal_that_is_not_declared(variant, monkeypatch):
    refusing = dataclasses.replace(topklab.variants()[variant], plan=lambda problem, gpu: Refusal("a planted fault"))
    monkeypatch.setitem(registry(), variant, refusing)
    forget_plans()
    with pytest.raises(topklab.UnsupportedError, match="a planted fault"):
        check(variant, make("normal", (5, 200)), 7)


@pytest.mark.parametrize("dtype", DTYPES, ids=dtype_name)
@pytest.mark.parametrize("largest", [True, False], ids=["largest", "smallest"])
def test_dtypes_and_directions(variant, device, dtype, largest):
    some_ran(
        check(variant, torch.cat([make(kind, (1, n), dtype) for kind in KINDS]).to(device), k, largest=largest)
        for n, k in ((256, 7), (3000, 30))
    )


@pytest.mark.parametrize("kind", KINDS)
def test_distributions(variant, device, kind):
    some_ran(
        check(variant, make(kind, (rows, n)).to(device), k, sorted=sorted)
        for rows, n, k in ((37, 128, 4), (9, 1024, 32), (3, 40000, 16), (2, 30000, 1000), (1, 50000, 5000))
        for sorted in (True, False)
    )


@pytest.mark.parametrize("line", LINES, ids=str)
def test_both_sides_of_every_plan_boundary(variant, device, line):
    cases = boundaries(topklab.variants()[variant], device_of(torch.device(device)), line)
    outcomes = []
    for number, (rows, n, k, dim) in enumerate(cases):
        x = make(("normal", "few_values", "any_bits")[number % 3], shape_of(rows, n, dim), seed=number)
        outcomes.append(check(variant, x.to(device), k, dim))
    some_ran(outcomes)


VIEWS = {
    "misaligned": lambda x: x.flatten()[1 : 1 + 6 * 1201].view(6, 1201),
    "hidden_columns": lambda x: x[0, :, :1200],
    "transposed": lambda x: x[1].T,
    "every_third": lambda x: x[2, ::2, ::3],
    "two_batch_dims": lambda x: x[:, 1:4],
    "three_batch_dims": lambda x: x.view(4, 12, 10, 128)[:, :5, :3],
    "permuted": lambda x: x[:, :, :300].permute(2, 0, 1),
    "expanded": lambda x: x[0, :1, :500].expand(5, 500),
    "expanded_axis": lambda x: x[0, :, :1].expand(12, 200),
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=dtype_name)
def test_strides_and_alignment(variant, device, view, dtype):
    x = VIEWS[view](make("normal", (4, 12, 1280), dtype).to(device))
    some_ran(check(variant, x, 3, dim) for dim in range(x.ndim))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int64], ids=dtype_name)
def test_middle_axis(variant, device, dtype):
    some_ran(
        check(variant, make(kind, shape, dtype).to(device), k, 1, largest=dtype != torch.float16)
        for shape, k in (((3, 900, 40), 8), ((2, 21, 50), 2), ((2, 5000, 3), 100))
        for kind in ("normal", "specials")
    )


@pytest.mark.parametrize(("n", "k", "dim"), [(100, 8, 1), (6000, 20, 1), (6000, 5000, 1), (700, 6, 0)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.int16], ids=dtype_name)
def test_ragged_rows(variant, device, n, k, dim, dtype):
    lengths = torch.tensor([-1, 0, 1, k - 1, k, k + 1, n // 2 + 1, n - 1, n, n + 1, 2**31 - 1], device=device)
    x = torch.cat([make(kind, (1, n), dtype) for kind in (*KINDS, "specials")]).to(device)
    x = x if dim else x.T.contiguous()
    some_ran(
        check(variant, x, k, dim, dtype == torch.float32, sorted, given_lengths)
        for sorted, given_lengths in ((True, lengths), (False, lengths.flip(0).int()))
    )


def test_int32_indices(variant, device):
    some_ran(
        check(variant, make("normal", shape).to(device), k, dim, index_dtype=torch.int32)
        for shape, k, dim in (((37, 128), 4, 1), ((3, 40000), 16, 1), ((1, 50000), 5000, 1), ((900, 40), 8, 0))
    )


@pytest.mark.parametrize("n", [1, 2, 31, 33, 300, 1025])
def test_whole_row(variant, device, n):
    some_ran(check(variant, make("few_values", (3, n)).to(device), k) for k in (0, 1, n))


def test_random_cases(variant, device):
    @given(st.data())
    def one_case(data):
        shape = data.draw(st.lists(st.integers(1, 6), max_size=2))
        dim = data.draw(st.integers(0, len(shape)))
        shape.insert(dim, n := data.draw(st.integers(1, 70) | st.integers(1, 5000)))
        k = data.draw(st.integers(1, min(n, 20)) | st.integers(0, n))
        dtype = data.draw(st.sampled_from(topklab.variants()[variant].dtypes))
        x = make(data.draw(st.sampled_from(KINDS)), shape, dtype, data.draw(st.integers(0, 999)))
        check(variant, x.to(device), k, dim, data.draw(st.booleans()), data.draw(st.booleans()))

    one_case()


@pytest.mark.gpu
@pytest.mark.parametrize(("shape", "k", "dim"), [((5, 256), 8, 1), ((2, 6000), 20, 1), ((600, 12), 4, 0)])
@pytest.mark.parametrize("kind", ["normal", "few_values"])
def test_device_trace_equals_the_models(variant, shape, k, dim, kind):
    x = make(kind, shape)
    try:
        gpu = topklab.trace(x.cuda(), k, dim, variant=variant)
    except topklab.UnsupportedError:
        pytest.skip("outside the variant's declared limits")
    model = topklab.trace(x, k, dim, variant=variant, plan=gpu.plan)
    assert (gpu.source, model.source) == ("gpu", "model")
    assert gpu.steps and gpu.steps == model.steps
    assert_topk((gpu.values, gpu.indices), x.cuda(), k, dim, promises=topklab.variants()[variant].promises)


def test_model_trace_is_plain_data(variant):
    x = make("normal", (3, 256))
    trace = topklab.trace(x, 8, variant=variant)
    assert trace.steps and {step.row for step in trace.steps} == {0, 1, 2}
    assert all(hash(dataclasses.astuple(step)) is not None for step in trace.steps)
    assert_topk((trace.values, trace.indices), x, 8, promises=topklab.variants()[variant].promises)


@pytest.mark.gpu
def test_graph_replay_on_new_data(variant):
    outcomes = []
    for shape, k in (((37, 128), 4), ((3, 40000), 16), ((1, 50000), 5000)):
        x = make("normal", shape).cuda()
        outcomes.append(check(variant, x, k))
        if outcomes[-1]:
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                result = topklab.topk(x, k, variant=variant)
            for seed in (1, 2):
                x.copy_(make("normal", shape, seed=seed))
                graph.replay()
                assert_topk(result, x, k, promises=topklab.variants()[variant].promises)
    some_ran(outcomes)
