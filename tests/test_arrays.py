"""NumPy and CuPy arrays in and out."""

import numpy as np
import pytest
import torch

import topklab
from tests.inputs import make
from tests.oracle import assert_topk
from topklab.calls.arrays import as_tensor
from topklab.core.keys import DTYPES, dtype_name

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(params=["numpy", pytest.param("cupy", marks=pytest.mark.gpu)])
def xp(request):
    return pytest.importorskip(request.param)


def on_cpu(array):
    array = array if isinstance(array, np.ndarray) else array.get()
    return torch.from_numpy(np.array(array, array.dtype.name, order="C"))


def assert_top(xp, x, k, dim=-1, lengths=None, **options):
    before = on_cpu(x)
    result = topklab.topk(x, k, dim, lengths=lengths, **options)
    assert type(result.values) is type(result.indices) is xp.ndarray
    assert_topk([*map(on_cpu, result)], before, k, dim, lengths=None if lengths is None else on_cpu(lengths))
    assert on_cpu(x).numpy().tobytes() == before.numpy().tobytes()
    return result


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype != torch.bfloat16], ids=dtype_name)
def test_every_dtype(xp, dtype):
    assert_top(xp, xp.asarray(make("specials", (3, 40), dtype).numpy()), 4)


VIEWS = {
    "transposed": lambda xp, x: x.T,
    "sliced": lambda xp, x: x[1:, 1::2],
    "broadcast": lambda xp, x: xp.broadcast_to(x[0], x.shape),
    "reversed": lambda xp, x: x[::-1, ::-1],
    "no rows": lambda xp, x: x[:0],
}


@pytest.mark.parametrize("view", VIEWS)
def test_views(xp, view):
    x = VIEWS[view](xp, xp.asarray(make("few_values", (6, 40)).numpy()))
    assert_top(xp, x, 4)
    if view in ("transposed", "sliced", "broadcast"):
        assert as_tensor(x).data_ptr() == (x.ctypes.data if xp is np else x.data.ptr)


def test_an_array_is_traced_as_its_tensor_is(xp):
    x, lengths = make("normal", (3, 40)), torch.tensor([40, 7, 0])
    traced = topklab.trace(xp.asarray(x.numpy()), 4, lengths=xp.asarray(lengths.numpy()))
    assert traced.steps == topklab.trace(x, 4, lengths=lengths, plan=traced.plan).steps


def test_scalars_and_k_of_zero(xp):
    values, indices = topklab.topk(xp.asarray(2.5), 1)
    assert (values.shape, values.item(), indices.item()) == ((), 2.5, 0)
    assert_top(xp, xp.ones((3, 4)), 0)


def test_lengths_index_dtype_and_out(xp):
    x, lengths = xp.asarray(make("normal", (3, 40)).numpy()), xp.asarray([50, 2, 0])[::-1]
    for index_dtype in (np.int32, np.dtype("int32"), torch.int32):
        assert assert_top(xp, x, np.int64(4), lengths=lengths, index_dtype=index_dtype).indices.dtype == np.int32
    values, indices = xp.zeros((3, 8), "float32"), xp.zeros((3, 4), "int64")
    result = assert_top(xp, x, 4, out=(values[:, ::2], indices))
    assert result.indices is indices and (values[:, ::2] == result.values).all() and not values[:, 1::2].any()


def test_out_may_overlap_the_input(xp):
    x = xp.asarray(make("normal", (3000, 40)).numpy())
    before, out = on_cpu(x), (x.ravel()[-12000:].reshape(3000, 4), xp.zeros((3000, 4), "int64"))
    assert_topk([*map(on_cpu, topklab.topk(x, 4, out=out))], before, 4)


def test_numpy_memory_that_no_tensor_describes():
    x = make("specials", (3, 40)).numpy()
    records = np.zeros(x.shape, [("flag", "u1"), ("score", "f4")])
    records["score"] = x
    unaligned = np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)
    for array in (x.astype(x.dtype.newbyteorder()), records["score"], unaligned):
        assert assert_top(np, array, 30).values.dtype == np.float32


def test_a_read_only_memory_map_is_not_copied(tmp_path):
    np.save(tmp_path / "x.npy", make("normal", (3, 40)).numpy())
    x = np.load(tmp_path / "x.npy", mmap_mode="r")
    assert_top(np, x, 4)
    assert as_tensor(x).data_ptr() == x.ctypes.data


def test_an_array_in_a_compiled_function():
    x = make("few_values", (3, 40))
    torch.compiler.reset()
    result = torch.compile(lambda x: topklab.topk(x, 4), backend="eager")(x.numpy())
    assert_topk([*map(on_cpu, result)], x, 4)


ONES, VALUES, INDICES = np.ones((3, 4)), np.zeros((3, 2)), np.zeros((3, 2), "int64")


@pytest.mark.parametrize(
    ("x", "options", "error", "message"),
    [
        (ONES.astype("uint32"), {}, NotImplementedError, "cannot rank an array of uint32"),
        (ONES.astype(object), {}, NotImplementedError, "cannot rank an array of object"),
        (np.ma.masked_equal(ONES, 1), {}, TypeError, "masked array"),
        (ONES, {"k": 5}, RuntimeError, "k out of range"),
        (ONES, {"index_dtype": np.int16}, TypeError, "index_dtype must be"),
        (ONES, {"lengths": np.ones(3)}, TypeError, "lengths must be an integer"),
        (ONES, {"out": (torch.empty(0), torch.empty(0))}, TypeError, "pair of numpy arrays"),
        (ONES, {"out": (ONES, INDICES)}, ValueError, r"values must be float64 of shape \(3, 2\)"),
        (ONES, {"out": (VALUES, INDICES[::-1])}, ValueError, "indices must be writable"),
        (ONES, {"out": (np.broadcast_to(VALUES, (3, 2)), INDICES)}, ValueError, "values must be writable"),
    ],
)
def test_errors_name_their_cause(x, options, error, message):
    with pytest.raises(error, match=message):
        topklab.topk(x, **{"k": 2} | options)


@pytest.mark.gpu
def test_cupy_copies_nothing():
    cupy = pytest.importorskip("cupy")
    x, pool = cupy.asarray(make("normal", (64, 50257)).numpy()), cupy.cuda.MemoryPool()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    with cupy.cuda.using_allocator(pool.malloc):
        result = topklab.topk(x, 50)
    assert pool.total_bytes() + torch.cuda.max_memory_allocated() - before < x.nbytes / 10
    assert pool.used_bytes() >= result.values.nbytes + result.indices.nbytes


@pytest.mark.gpu
@pytest.mark.parametrize("which", ["own", "null", "ptds"])
def test_cupy_calls_are_ordered_on_its_current_stream(which):
    cupy = pytest.importorskip("cupy")
    stream = cupy.cuda.Stream(non_blocking=True) if which == "own" else getattr(cupy.cuda.Stream, which)
    stall = cupy.RawKernel(
        'extern "C" __global__ void stall() { for (int i = 0; i < 200; ++i) __nanosleep(1000000); }', "stall"
    )
    new = make("normal", (2, 2**21))
    x, source = cupy.zeros(new.shape, "float32"), cupy.asarray(new.numpy())
    with stream, torch.cuda.stream(torchs := torch.cuda.Stream()):
        topklab.topk(x, 256).indices.copy()
        cupy.cuda.Device().synchronize()
        stall((1,), (1,), ())
        x[...] = source
        result = topklab.topk(x, 256)
        assert not stream.done, "the call waited for the GPU"
        assert torch.cuda.current_stream() == torchs
        assert_topk([*map(on_cpu, result)], new, 256)
