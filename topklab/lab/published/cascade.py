"""The values-only atomic cascade of NVIDIA/cccl issue 8274, which we wrote from a description of the proposal.

As published it gives wrong answers, so it is no variant and `topk` cannot reach it. Its sentinel can be corrected, and
each of `IMPROVEMENTS` switched on, to see what one change does.
"""

import functools
from collections.abc import Collection
from pathlib import Path
from typing import Any, Literal

import torch

from topklab.calls.arguments import as_int
from topklab.core.errors import require
from topklab.core.keys import bits_of, dtype_name
from topklab.core.problem import VECTOR_BYTES, address
from topklab.kernels.atomic.schedules import Schedule, lockstep
from topklab.kernels.atomic.stepper import Cascade
from topklab.runtime.cubin import extra_for_installed_cuda

Sentinel = Literal["published", "lowest"]

PATH = Path(__file__).with_suffix(".cu")
SOURCE = PATH.read_text("utf-8")
DTYPES = (torch.float32, torch.float64, torch.int32, torch.int64, torch.uint32, torch.uint64)
THREADS = 1024
IMPROVEMENTS = ("shared_atomics", "vector_loads", "read_last_slot")  # cascade.cu explains each, under its macro


def run(
    x: torch.Tensor,
    k: int,
    *,
    sentinel: Sentinel = "published",
    improvements: Collection[str] = (),
    source: str = SOURCE,
) -> torch.Tensor:
    """What the kernels take for the k greatest values of a contiguous 1-D CUDA tensor, greatest first.

    Args:
        sentinel: "published", or "lowest" for the corrected one.
        improvements: any of `IMPROVEMENTS`. The proposal has none of them.
        source: CUDA C++ to run in place of `SOURCE`, with the same three kernels. CuPy compiles it with NVRTC, and
            brings libcu++'s headers.
    """
    k = _checked(x, k)
    options = tuple(f"-D{name}={value}" for name, value in macros(x.dtype, sentinel, improvements).items())
    if "vector_loads" in improvements and address(x) % VECTOR_BYTES:
        raise ValueError(f"vector_loads needs an input that starts at a multiple of {VECTOR_BYTES} bytes; clone it")
    if not x.is_cuda or not x.is_contiguous():
        raise ValueError("run needs a contiguous CUDA tensor; `simulate` takes any other")
    cupy = require("cupy", extra_for_installed_cuda("cupy"))
    with cupy.cuda.Device(x.get_device()), cupy.cuda.Stream.from_external(torch.cuda.current_stream(x.device)):
        fill_slots, cascade, map_back, blocks = _load(source, options, x.get_device())
        check_length(len(x), blocks)
        slots = x.new_empty(k)
        fill_slots((1,), (k,), (slots.data_ptr(),))
        arguments = (address(x), cupy.uint32(len(x)), slots.data_ptr(), cupy.uint32(k))
        cascade((blocks,), (THREADS,), arguments, shared_mem=slots.nbytes)
        map_back((1,), (k,), (slots.data_ptr(),))
    return slots


def edited(old: str, new: str) -> str:
    """`SOURCE` with one passage replaced. An edit that no longer matched would silently run the unedited kernel."""
    if SOURCE.count(old) != 1:
        raise ValueError(f"{PATH.name} must hold {old!r} exactly once")
    return SOURCE.replace(old, new)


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


def macros(dtype: torch.dtype, sentinel: Sentinel, improvements: Collection[str] = ()) -> dict[str, int]:
    """What specialises the source."""
    if isinstance(improvements, str) or not set(improvements) <= set(IMPROVEMENTS):
        raise ValueError(f"improvements must be a list of any of {', '.join(IMPROVEMENTS)}, not {improvements!r}")
    return {
        "KEY_BITS": 8 * dtype.itemsize,
        "IS_FLOAT": int(dtype.is_floating_point),
        "IS_SIGNED": int(dtype.is_signed),
        "LOWEST_SENTINEL": int(sentinel_key(dtype, sentinel) == 0),
        **{name.upper(): int(name in improvements) for name in IMPROVEMENTS},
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
    # The slots take at most 8 KiB of shared memory, which never limits how many blocks of this size an SM holds.
    per_sm = cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor(cascade.kernel.ptr, THREADS, 0)
    return fill_slots, cascade, map_back, 2 * per_sm * torch.cuda.get_device_properties(device).multi_processor_count
