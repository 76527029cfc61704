"""Calls on NumPy and CuPy arrays, through tensors that share their memory. Neither library is imported here."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from topklab.calls.operator import Inputs, Operator, Output, Outputs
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
    if array.dtype.name not in (*_DTYPES, "bool"):
        raise NotImplementedError(f"cannot rank an array of {array.dtype.name}; the dtypes are {', '.join(_DTYPES)}")
    return _view(array if _is_viewable(array) else array.astype(array.dtype.name, order="C"))


def as_tensors(inputs: Inputs) -> Inputs:
    """If the first input is an array, each array becomes a tensor. Anything else is left for the usual checks."""
    if not library_of(inputs[0]):
        return inputs
    return tuple(as_tensor(each) if library_of(each) else each for each in inputs)


def as_torch_dtype(name: str, dtype: Any) -> torch.dtype:
    """An argument that is a dtype, where np.int32 and its kin stand for torch's."""
    if isinstance(dtype, torch.dtype):
        return dtype
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(dtype, type | numpy.dtype) and numpy.dtype(dtype).name in _DTYPES:
        return _DTYPES[numpy.dtype(dtype).name]
    raise TypeError(f"{name} must be a dtype such as torch.int32 or torch.float32, not {dtype!r}")


def call_on_arrays(
    call: Callable[..., Outputs], operator: Operator[Any], request: Any, inputs: Inputs, out: Outputs | None
) -> Outputs:
    """The results are arrays of the first input's library, from its own allocator."""
    library: Any = library_of(inputs[0])
    with on_stream_of(inputs[0]):
        tensors = as_tensors(inputs)
        outputs = operator.outputs(request, tensors)
        if out is None:
            out = tuple(output and _new_array(library, output) for output in outputs)
        for name, array, output in zip(operator.output_names, out, outputs, strict=True):
            if output:
                _check_out(library, name, array, output)
        call(operator, request, tensors, tuple(array if array is None else _view(array) for array in out))
    return out


def on_stream_of(x: Any) -> contextlib.AbstractContextManager[None]:
    """For a CuPy array, torch queues its work where CuPy does. For anything else this does nothing."""
    return _on_current_stream(x) if library_of(x) and _is_on_gpu(x) else contextlib.nullcontext()


def _new_array(library: Any, output: Output) -> Any:
    if output.dtype == torch.bfloat16:
        raise TypeError(f"{library.__name__} has no bfloat16, so an array's results cannot have that dtype")
    return library.empty(output.shape, dtype_name(output.dtype))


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
            return torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), device=gpu)
        return torch.as_tensor(array, device=gpu)
    if not array.flags.writeable:  # torch has no read-only tensors and would warn, though nothing writes to this one
        interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
        array = sys.modules["numpy"].asarray(SimpleNamespace(__array_interface__=interface, owner=array))
    return torch.from_numpy(array)


def _check_out(library: ModuleType, name: str, array: Any, output: Output) -> None:
    if library_of(array) is not library:
        raise TypeError(f"out must be a {library.__name__} array, or a pair of {library.__name__} arrays")
    dtype, shape = dtype_name(output.dtype), tuple(output.shape)
    if (array.dtype.name, array.shape) != (dtype, shape):
        raise ValueError(f"out's {name} must be {dtype} of shape {shape}, not {array.dtype.name} of {array.shape}")
    if not (_is_viewable(array) and (_is_on_gpu(array) or array.flags.writeable)):
        raise ValueError(f"out's {name} must be writable and aligned, in native byte order, with no negative stride")
