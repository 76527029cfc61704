"""The lab's cascade as published: on the stepper, in the emulator, and through CuPy on a GPU."""

import pytest
import torch

import topklab
from tests.emulator import emulated
from tests.inputs import make
from topklab.core.keys import bits_of, dtype_name
from topklab.kernels.atomic.schedules import shuffled
from topklab.lab.published import cascade
from topklab.runtime.launcher import Launch
from topklab.runtime.nvrtc import CudaSource

KERNELS = ("fill_slots", "cascade", "map_back")


def on_stepper(x, k, sentinel):
    return cascade.simulate(x, k, sentinel=sentinel, schedule=shuffled(0))


def on_gpu(x, k, sentinel, improvements=()):
    return cascade.run(bits_of(x).cuda().view(x.dtype), k, sentinel=sentinel, improvements=improvements).cpu()


def in_emulator(x, k, sentinel, improvements=()):
    macros = cascade.macros(x.dtype, sentinel, improvements)
    fill, walk, back = (CudaSource.of(cascade.PATH, name, **macros) for name in KERNELS)
    slots = x.new_empty(32)  # the emulator runs whole warps
    with emulated():
        Launch(fill, "P", 1, 32)(slots.data_ptr())
        Launch(walk, "P I P I", 2, cascade.THREADS, k * x.itemsize)(x.data_ptr(), len(x), slots.data_ptr(), k)
        Launch(back, "P", 1, 32)(slots.data_ptr())
    return slots[:k]


@pytest.fixture(params=[on_stepper, pytest.param(on_gpu, marks=pytest.mark.gpu)])
def top(request):
    return request.param


def same_bits(values, expected):
    return torch.equal(bits_of(values), bits_of(torch.tensor(expected, dtype=values.dtype)))


@pytest.mark.parametrize("dtype", cascade.DTYPES[:4], ids=dtype_name)
def test_as_published_it_loses_every_negative_winner(top, dtype):
    x = -2 - torch.randperm(500, generator=torch.Generator().manual_seed(0)).to(dtype)
    sentinel = -0.0 if dtype.is_floating_point else -1
    assert same_bits(top(x, 4, "published"), [sentinel] * 4)
    assert same_bits(top(x, 4, "lowest"), [-2, -3, -4, -5])
    assert same_bits(top(x + 4, 4, "published"), [2, 1, 0, sentinel])
    assert same_bits(top(-x, 4, "published"), [501, 500, 499, 498])


@pytest.mark.parametrize("dtype", cascade.DTYPES[4:], ids=dtype_name)
def test_as_published_it_loses_every_unsigned_winner(top, dtype):
    x = torch.arange(500).to(dtype)
    assert top(x, 2, "published").tolist() == [torch.iinfo(dtype).max] * 2
    assert top(x, 2, "lowest").tolist() == [499, 498]


def test_the_corrected_sentinel_leaves_cubs_order(top):
    nan, inf = float("nan"), float("inf")
    assert same_bits(top(torch.tensor([-0.0, -nan, 0.0, -inf, nan]), 5, "lowest"), [nan, 0.0, -0.0, -inf, -nan])


@pytest.mark.parametrize("dtype", cascade.DTYPES, ids=dtype_name)
def test_keys_keep_order_and_bits(dtype):
    x = make("any_bits", (300,), dtype)
    keys = cascade.keys_of(x)
    assert torch.equal(bits_of(cascade.values_of(keys, dtype)), bits_of(x))
    numbers = [value for _, value in sorted(zip(keys, x.tolist(), strict=True)) if value == value]
    assert numbers == sorted(numbers)


def test_the_source_fails_as_the_stepper_does():
    x = make("normal", (5000,), torch.float32)
    x -= x.topk(3).values[-1]
    assert torch.equal(bits_of(in_emulator(x, 6, "published")), bits_of(on_stepper(x, 6, "published")))


@pytest.mark.parametrize("run", [in_emulator, pytest.param(on_gpu, marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dtype", cascade.DTYPES[:2], ids=dtype_name)
@pytest.mark.parametrize("count", [1, 2, 3])
def test_no_improvement_changes_the_result(run, dtype, count):
    normal = make("normal", (20_003,), dtype)  # Its end is a partial vector, which holds the winners when ascending.
    for x in (normal - 9, normal.sort().values, normal.round() + 0.5, normal[:7].clone()):
        assert torch.equal(run(x, 7, "lowest", cascade.IMPROVEMENTS[:count]).cpu(), x.topk(7).values)


def test_lengths_that_wrap_the_counter_are_refused():
    stride = 528 * cascade.THREADS
    cascade.check_length(longest := 2**32 - stride, 528)
    assert longest - 1 + stride == 2**32 - 1, "the last element's thread just steps past the end"
    for n in (longest + 1, 2**32 - 1, 2**32, 2**33):
        with pytest.raises(ValueError, match="could hang the GPU"):
            cascade.check_length(n, 528)


def test_bad_arguments_are_named():
    x = torch.zeros(2000)
    for error, message, arguments, options in (
        (TypeError, "not torch.float16", (x.half(), 1), {}),
        (ValueError, "one row", (x.view(2, -1), 1), {}),
        (ValueError, "k must be from 1 to 1024", (x, 1025), {}),
        (ValueError, "k must be from 1 to 3", (x[:3], 0), {}),
        (ValueError, "sentinel must be", (x, 1), {"sentinel": "right"}),
        (ValueError, "improvements must be a list", (x, 1), {"improvements": ["faster"]}),
        (ValueError, "improvements must be a list", (x, 1), {"improvements": "vector_loads"}),
        (ValueError, "multiple of 16 bytes", (x[1:], 1), {"improvements": ["vector_loads"]}),
        (ValueError, "CUDA tensor", (x, 1), {}),
    ):
        with pytest.raises(error, match=message):
            cascade.run(*arguments, **options)


def test_topk_cannot_reach_it():
    assert [name for name in topklab.variants() if "atomic" in name or "cascade" in name] == ["atomic"]
    assert topklab.topk(-torch.arange(1.0, 9.0), 2, variant="atomic").values.tolist() == [-1, -2]


@pytest.mark.gpu
def test_an_edited_line_runs_on_the_current_stream():
    edited = cascade.SOURCE.replace("LOWEST_SENTINEL ? 0 : DEFAULT_KEY", "0")
    x = -1 - make("normal", (3_000_000,)).abs().cuda()
    assert not cascade.run(x, 16).any() and torch.equal(cascade.run(x, 16, source=edited), x.topk(16).values)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        values = cascade.run(x, 16, source=edited)
    x *= 2
    graph.replay()
    assert torch.equal(values, x.topk(16).values)


@pytest.mark.gpu
def test_run_checks_the_length_before_it_launches(monkeypatch):
    def refuse(n, blocks):
        raise ValueError(n, blocks / torch.cuda.get_device_properties().multi_processor_count)

    monkeypatch.setattr(cascade, "check_length", refuse)
    with pytest.raises(ValueError) as refused:
        cascade.run(torch.zeros(9, device="cuda"), 2)
    assert refused.value.args == (9, 2 * (torch.cuda.get_device_properties().max_threads_per_multi_processor // 1024))
