"""topk of NumPy and CuPy arrays, through tensors that share their memory. Neither library is imported here."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from topklab.calls import arguments
from topklab.core.keys import DTYPES, dtype_name

_DTYPES = {dtype_name(dtype): dtype for dtype in DTYPES if dtype != torch.bfloat16}
_CUDA_DEFAULT_STREAMS = (0, 1)  # the null stream, and its other name cudaStreamLegacy


def library_of(x: Any) -> ModuleType | None:
    """numpy or cupy, if x is one of its arrays."""
    loaded = (sys.modules.get(name) for name in ("numpy", "cupy"))
    return next((library for library in loaded if library and isinstance(x, library.ndarray)), None)


def as_tensor(array: Any) -> torch.Tensor:
    """A tensor for reading an array. It is a copy only if no tensor can describe the array's memory."""
    if hasattr(array, "mask"):
        raise TypeError("the mask of a masked array would be ignored; fill it first, with .filled(-inf) for example")
    if array.dtype.name not in _DTYPES:
        raise NotImplementedError(f"cannot rank an array of {array.dtype.name}; the dtypes are {', '.join(_DTYPES)}")
    return _view(array if _is_viewable(array) else array.astype(array.dtype.name, order="C"))


def topk_of_array(
    topk: Callable[..., Any], x: Any, k: Any, dim: Any, largest: Any, sorted: Any, out: Any, options: dict[str, Any]
) -> tuple[Any, Any]:
    """The results are arrays of x's library, from its own allocator."""
    library: Any = library_of(x)
    index_dtype, lengths = _as_torch_dtype(options["index_dtype"]), options["lengths"]
    with _on_current_stream(x) if library.__name__ == "cupy" else contextlib.nullcontext():
        tensor = as_tensor(x)
        k, dim = arguments.check_call(tensor, k, dim, largest, sorted, index_dtype)
        shape = tuple(k if d == dim else size for d, size in enumerate(x.shape))
        names = (x.dtype.name, dtype_name(index_dtype))
        if out is None:
            out = tuple(library.empty(shape, name) for name in names)
        else:
            _check_out(out, library, shape, names)
        options = options | {
            "index_dtype": index_dtype,
            "lengths": as_tensor(lengths) if library_of(lengths) else lengths,
        }
        topk(tensor, k, dim, largest, sorted, out=tuple(map(_view, out)), **options)
    return out[0], out[1]


@contextlib.contextmanager
def _on_current_stream(array: Any) -> Iterator[None]:
    """Make a CuPy array's GPU current in both libraries, and CuPy's stream there torch's too."""
    gpu = array.device.id
    with array.device, torch.cuda.device(gpu):
        pointer = sys.modules["cupy"].cuda.get_current_stream().ptr
        is_default = pointer in _CUDA_DEFAULT_STREAMS
        with torch.cuda.stream(
            torch.cuda.default_stream(gpu) if is_default else torch.cuda.ExternalStream(pointer, gpu)
        ):
            yield


def _is_viewable(array: Any) -> bool:
    first = array.data.ptr if _is_on_gpu(array) else array.ctypes.data
    return array.dtype.isnative and all(step >= 0 and step % array.itemsize == 0 for step in (first, *array.strides))


def _is_on_gpu(array: Any) -> bool:
    return not isinstance(array, sys.modules["numpy"].ndarray)


def _view(array: Any) -> torch.Tensor:
    if _is_on_gpu(array):
        gpu = torch.device("cuda", array.device.id)
        if array.size == 0:  # it has no address to tell its GPU by
            return torch.empty(array.shape, dtype=_DTYPES[array.dtype.name], device=gpu)
        return torch.as_tensor(array, device=gpu)
    if not array.flags.writeable:  # torch has no read-only tensors and would warn, though nothing writes to this one
        interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
        array = sys.modules["numpy"].asarray(SimpleNamespace(__array_interface__=interface, owner=array))
    return torch.from_numpy(array)


def _as_torch_dtype(dtype: Any) -> Any:
    """np.int32 and its kin. Anything else is left for the usual check to refuse."""
    numpy = sys.modules["numpy"]
    return _DTYPES.get(numpy.dtype(dtype).name, dtype) if isinstance(dtype, type | numpy.dtype) else dtype


def _check_out(out: Any, library: ModuleType, shape: tuple[int, ...], names: tuple[str, str]) -> None:
    if not (isinstance(out, tuple | list) and len(out) == 2 and all(library_of(array) is library for array in out)):
        raise TypeError(f"out must be a pair of {library.__name__} arrays: (values, indices)")
    for role, array, name in zip(("values", "indices"), out, names, strict=True):
        if (array.dtype.name, array.shape) != (name, shape):
            raise ValueError(f"out's {role} must be {name} of shape {shape}, not {array.dtype.name} of {array.shape}")
        if not (_is_viewable(array) and (_is_on_gpu(array) or array.flags.writeable)):
            raise ValueError(
                f"out's {role} must be writable and aligned, in native byte order, with no negative stride"
            )
