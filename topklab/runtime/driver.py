"""The few CUDA driver calls that loading and starting a cubin take."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from cuda.bindings import driver

from topklab.runtime.cache import compiled
from topklab.runtime.cubin import Source

_Attribute = driver.CUfunction_attribute


def bind(
    source: Source, grid: int, threads: int, shared_bytes: int, cluster: int, early: bool
) -> Callable[[int], None]:
    """Load a kernel on the current device. The result starts it on the current stream, given its parameters' address.

    The result is not safe to call from two threads at once.
    """
    index = torch.cuda.current_device()
    function, static_bytes = _load(source, index)
    config = driver.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = grid, 1, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = threads, 1, 1
    config.sharedMemBytes = static_bytes + shared_bytes
    attributes = _launch_attributes(cluster, early and torch.cuda.get_device_capability(index) >= (9, 0))
    if attributes:
        config.attrs, config.numAttrs = attributes, len(attributes)
    current_stream, launch = torch._C._cuda_getCurrentRawStream, driver.cuLaunchKernelEx
    configured_stream = None

    def start(parameters: int) -> None:
        nonlocal configured_stream
        if (stream := current_stream(index)) != configured_stream:  # the setter costs more than this test
            config.hStream = configured_stream = stream
        (status,) = launch(config, function, parameters, 0)
        if not status:
            return
        if status == driver.CUresult.CUDA_ERROR_INVALID_CONTEXT:  # a thread that has not used CUDA yet
            _enter_context(index)
            (status,) = launch(config, function, parameters, 0)
        if status:
            raise RuntimeError(f"CUDA could not launch {source.label}: {status.name}")

    return start


@functools.cache
def _load(source: Source, index: int) -> tuple[Any, int]:
    properties: Any = torch.cuda.get_device_properties(index)
    cubin = compiled(source, f"sm_{properties.major}{properties.minor}")
    _enter_context(index)
    module = _checked(driver.cuModuleLoadData(cubin.code))
    function = _checked(driver.cuModuleGetFunction(module, cubin.name.encode()))
    static = _checked(driver.cuFuncGetAttribute(_Attribute.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function))
    dynamic = properties.shared_memory_per_block_optin - static
    _checked(driver.cuFuncSetAttribute(function, _Attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, dynamic))
    if properties.major >= 9:
        _checked(driver.cuFuncSetAttribute(function, _Attribute.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1))
    return function, cubin.shared_bytes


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


def _enter_context(index: int) -> None:
    _checked(driver.cuCtxSetCurrent(_primary_context(index)))


@functools.cache
def _primary_context(index: int) -> Any:
    return _checked(driver.cuDevicePrimaryCtxRetain(_checked(driver.cuDeviceGet(index))))


def _checked(result: tuple[Any, ...]) -> Any:
    if result[0]:
        raise RuntimeError(f"CUDA driver error: {result[0].name}")
    return result[-1]
