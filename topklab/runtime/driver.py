"""The few CUDA driver calls that loading and starting a cubin take.

Kernels are loaded as libraries, which belong to no context. So a launch runs in whatever context the caller's stream
has, a green context included, and nothing here replaces the caller's context.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from cuda.bindings import driver

from topklab.core import torch_private
from topklab.core.errors import LaunchError
from topklab.runtime.cache import compiled
from topklab.runtime.cubin import Source

_Attribute = driver.CUfunction_attribute
_MAX_THREADS_PER_BLOCK = 1024

# The driver answers questions about clusters only for a given kernel. This one needs no NVRTC, and is never run.
_EMPTY_KERNEL = b".version 7.8\n.target sm_90\n.address_size 64\n.visible .entry empty() { ret; }\n\0"


def bind(
    source: Source, grid: int, threads: int, shared_bytes: int, cluster: int, early: bool
) -> Callable[[int], None]:
    """Load a kernel for the current device. The result starts it on the current stream, given its parameters' address.

    The result is not safe to call from two threads at once.
    """
    index = torch.cuda.current_device()
    function, compiler_shared_bytes = _load(source, index)
    config = _launch_config(grid, threads, compiler_shared_bytes + shared_bytes)
    attributes = _launch_attributes(cluster, early and torch.cuda.get_device_capability(index) >= (9, 0))
    if attributes:
        config.attrs = attributes
        config.numAttrs = len(attributes)
    current_stream = torch_private.current_stream_handle
    launch = driver.cuLaunchKernelEx
    configured_stream = None

    def start(parameters: int) -> None:
        nonlocal configured_stream
        stream = current_stream(index)
        if stream != configured_stream:  # Setting the stream costs more than this test.
            config.hStream = stream
            configured_stream = stream
        (status,) = launch(config, function, parameters, 0)
        if status and not _thread_has_context():
            _ensure_context(index)
            (status,) = launch(config, function, parameters, 0)
        if status:
            raise LaunchError(f"CUDA could not launch {source.label}: {status.name}")

    return start


def largest_cluster(index: int) -> int:
    """The most blocks that a cluster on the current stream may have, if each block needs an SM to itself.

    That depends on how many SMs the chip has in one GPC, and on how many of them the stream's context may use.
    """
    with torch.cuda.device(index):
        _ensure_context(index)
        config = _launch_config(1, _MAX_THREADS_PER_BLOCK, _shared_bytes_per_block(index))
        config.hStream = torch_private.current_stream_handle(index)
        return _checked(driver.cuOccupancyMaxPotentialClusterSize(_empty_kernel(index), config))


@functools.cache
def _load(source: Source, index: int) -> tuple[Any, int]:
    """The kernel's handle, and the dynamic shared memory that its compiler laid out."""
    cubin = compiled(source, "sm_{}{}".format(*torch.cuda.get_device_capability(index)))
    return _function_in(cubin.code, cubin.name, index), cubin.shared_bytes


@functools.cache
def _empty_kernel(index: int) -> Any:
    return _function_in(_EMPTY_KERNEL, "empty", index)


def _function_in(code: bytes, name: str, index: int) -> Any:
    """Load a kernel, and allow it all the shared memory and the largest clusters that the device has."""
    _ensure_context(index)
    device = _checked(driver.cuDeviceGet(index))
    library = _checked(driver.cuLibraryLoadData(code, [], [], 0, [], [], 0))
    kernel = _checked(driver.cuLibraryGetKernel(library, name.encode()))
    # The driver would otherwise load the code at the first launch, which `warmup` is meant to spare that work.
    _checked(driver.cuKernelGetFunction(kernel))
    static_bytes = _checked(driver.cuKernelGetAttribute(_Attribute.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, kernel, device))
    allowed = {
        _Attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: _shared_bytes_per_block(index) - static_bytes
    }
    if torch.cuda.get_device_capability(index) >= (9, 0):
        allowed[_Attribute.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED] = 1
    for attribute, value in allowed.items():
        _checked(driver.cuKernelSetAttribute(attribute, value, kernel, device))
    return driver.CUfunction(int(kernel))  # Calls that take a function also take a library's kernel in its place.


def _shared_bytes_per_block(index: int) -> int:
    properties: Any = torch.cuda.get_device_properties(index)
    return properties.shared_memory_per_block_optin


def _launch_config(grid: int, threads: int, shared_bytes: int) -> Any:
    config = driver.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = grid, 1, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = threads, 1, 1
    config.sharedMemBytes = shared_bytes
    return config


def _launch_attributes(cluster: int, early: bool) -> list[Any]:
    attributes = []
    if cluster > 1:
        attribute = driver.CUlaunchAttribute()
        attribute.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        attribute.value.clusterDim.x, attribute.value.clusterDim.y, attribute.value.clusterDim.z = cluster, 1, 1
        attributes.append(attribute)
    if early:
        attribute = driver.CUlaunchAttribute()
        attribute.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        attribute.value.programmaticStreamSerializationAllowed = 1
        attributes.append(attribute)
    return attributes


def _thread_has_context() -> bool:
    return int(_checked(driver.cuCtxGetCurrent())) != 0


def _ensure_context(index: int) -> None:
    """A thread that has not used CUDA yet has no context, and gets the device's primary one. Others keep theirs."""
    if not _thread_has_context():
        _checked(driver.cuCtxSetCurrent(_primary_context(index)))


@functools.cache
def _primary_context(index: int) -> Any:
    return _checked(driver.cuDevicePrimaryCtxRetain(_checked(driver.cuDeviceGet(index))))


def _checked(result: tuple[Any, ...]) -> Any:
    if result[0]:
        raise RuntimeError(f"CUDA driver error: {result[0].name}")
    return result[-1]
