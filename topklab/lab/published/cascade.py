"""The values-only atomic cascade exactly as published (NVIDIA/cccl issue 8274), and with only its sentinel corrected.

These give wrong answers on purpose, so they are no variants and `topk` cannot reach them.
"""

import functools
from pathlib import Path
from typing import Any, Literal

import torch

from topklab.calls.arguments import as_int
from topklab.core.errors import require
from topklab.core.keys import bits_of, dtype_name
from topklab.core.problem import address
from topklab.kernels.atomic.schedules import Schedule, lockstep
from topklab.kernels.atomic.stepper import Cascade
from topklab.runtime.cubin import extra_for_installed_cuda

Sentinel = Literal["published", "lowest"]

PATH = Path(__file__).with_suffix(".cu")
SOURCE = PATH.read_text("utf-8")
DTYPES = (torch.float32, torch.float64, torch.int32, torch.int64, torch.uint32, torch.uint64)
THREADS = 1024


def run(x: torch.Tensor, k: int, *, sentinel: Sentinel = "published", source: str = SOURCE) -> torch.Tensor:
    """What the kernels take for the k greatest values of a contiguous 1-D CUDA tensor, greatest first.

    Args:
        sentinel: "published", or "lowest" for the corrected one.
        source: CUDA C++ to run in place of `SOURCE`, with the same three kernels. CuPy compiles it.
    """
    k = _checked(x, k)
    options = tuple(f"-D{name}={value}" for name, value in macros(x.dtype, sentinel).items())
    if not x.is_cuda or not x.is_contiguous():
        raise ValueError("run needs a contiguous CUDA tensor; `simulate` takes any other")
    cupy = require("cupy", extra_for_installed_cuda("cupy"))
    with cupy.cuda.Device(x.get_device()), cupy.cuda.Stream.from_external(torch.cuda.current_stream(x.device)):
        fill_slots, cascade, map_back, blocks = _load(source, options, x.get_device())
        check_length(len(x), blocks)
        slots = x.new_empty(k)
        fill_slots((1,), (k,), (slots.data_ptr(),))
        cascade((blocks,), (THREADS,), (address(x), cupy.uint32(len(x)), slots.data_ptr(), cupy.uint32(k)))
        map_back((1,), (k,), (slots.data_ptr(),))
    return slots


def simulate(
    x: torch.Tensor,
    k: int,
    *,
    sentinel: Sentinel = "published",
    blocks: int = 2,
    threads: int | None = None,
    schedule: Schedule = lockstep,
) -> torch.Tensor:
    """What `run` gives, from the stepper on the CPU."""
    keys = stepper(x, k, sentinel=sentinel, blocks=blocks, threads=threads).run(schedule).slots
    return values_of(keys, x.dtype)


def stepper(
    x: torch.Tensor, k: int, *, sentinel: Sentinel = "published", blocks: int = 2, threads: int | None = None
) -> Cascade:
    """The algorithm on x as a state machine, with a grid small enough to search: by default k threads a block."""
    k, keys = _checked(x, k), keys_of(x)
    threads = k if threads is None else threads
    shares = tuple(keys[thread :: blocks * threads] for thread in range(blocks * threads))
    return Cascade(shares, threads, k, sentinel_key(x.dtype, sentinel))


def check_length(n: int, blocks: int) -> None:
    """Refuse a length at which some thread's 32-bit counter would wrap."""
    longest = 2**32 - blocks * THREADS
    if n > longest:
        raise ValueError(
            f"with {blocks} blocks the published 32-bit counter wraps past {longest} elements and could hang the GPU; "
            f"this input has {n}. variant='atomic' has 64-bit positions"
        )


def macros(dtype: torch.dtype, sentinel: Sentinel) -> dict[str, int]:
    """What specialises the source."""
    return {
        "KEY_BITS": 8 * dtype.itemsize,
        "IS_FLOAT": int(dtype.is_floating_point),
        "IS_SIGNED": int(dtype.is_signed),
        "LOWEST_SENTINEL": int(sentinel_key(dtype, sentinel) == 0),
    }


def sentinel_key(dtype: torch.dtype, sentinel: Sentinel) -> int:
    if sentinel not in ("published", "lowest"):
        raise ValueError(f"sentinel must be 'published' or 'lowest', not {sentinel!r}")
    ones, sign = _masks(dtype)
    return ones ^ sign if sentinel == "published" else 0


def keys_of(x: torch.Tensor) -> tuple[int, ...]:
    """The unsigned keys of CUB's radix sort."""
    ones, sign = _masks(x.dtype)
    return tuple(
        (bits ^ (ones if x.is_floating_point() and bits < 0 else sign)) & ones for bits in bits_of(x.detach()).tolist()
    )


def values_of(keys: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    ones, sign = _masks(dtype)
    bits = [key ^ (ones if dtype.is_floating_point and key < sign else sign) for key in keys]
    return torch.tensor(bits, dtype=torch.uint32 if dtype.itemsize == 4 else torch.uint64).view(dtype)


def _masks(dtype: torch.dtype) -> tuple[int, int]:
    bits = 8 * dtype.itemsize
    return (1 << bits) - 1, dtype.is_signed << bits - 1


def _checked(x: torch.Tensor, k: int) -> int:
    if not isinstance(x, torch.Tensor) or x.dtype not in DTYPES:
        found = getattr(x, "dtype", type(x).__name__)
        raise TypeError(f"the input must be a tensor of {', '.join(map(dtype_name, DTYPES))}, not {found}")
    if x.ndim != 1:
        raise ValueError(f"the published cascade takes one row, not shape {tuple(x.shape)}")
    k = as_int("k", k)
    if not 1 <= k <= min(len(x), THREADS):
        raise ValueError(f"k must be from 1 to {min(len(x), THREADS)}, not {k}")
    return k


@functools.lru_cache(maxsize=64)
def _load(source: str, options: tuple[str, ...], device: int) -> tuple[Any, Any, Any, int]:
    """The three kernels, and the grid: twice the blocks that the GPU holds at once."""
    cupy = require("cupy", extra_for_installed_cuda("cupy"))
    module = cupy.RawModule(code=source, options=("--std=c++17", *options))
    fill_slots, cascade, map_back = map(module.get_function, ("fill_slots", "cascade", "map_back"))
    per_sm = cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor(cascade.kernel.ptr, THREADS, 0)
    return fill_slots, cascade, map_back, 2 * per_sm * torch.cuda.get_device_properties(device).multi_processor_count
