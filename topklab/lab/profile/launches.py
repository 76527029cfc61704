"""Finding the kernels that a call launches, with or without a GPU.

A program lists its cubins. Its Python stages do not, so those are run while their launches are watched: Triton's, and
those that a registered function makes with `Launch`.
"""

import contextlib
import functools
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

from topklab.calls.operator import Planned
from topklab.core.device import Device
from topklab.core.errors import UnsupportedError
from topklab.kernels.cute.device.sizes import WARP
from topklab.runtime import launcher
from topklab.runtime.cache import compiled
from topklab.runtime.cubin import Cubin, recorded_usage
from topklab.runtime.parameters import Value
from topklab.runtime.program import Kernel, PythonStage, addresses_of

MAX_LAUNCHES = 256  # in one call. Only a view that is ranked piece by piece comes near that.


class Seen(NamedTuple):
    """One launch, whatever made its kernel."""

    name: str
    cubin: Cubin
    blocks: int
    threads: int
    dynamic_shared_bytes: int
    cluster: int = 1
    kernel: Kernel | None = None  # None for a Triton kernel


def launches_of(planned: Planned, tensors: Sequence[Any], device: Device) -> list[Seen]:
    """Go through one call. Its kernels really run if the tensors are on a GPU, and are only compiled otherwise."""
    assert planned.program
    runs = tensors[0].is_cuda
    seen: list[Seen] = []

    def note(launch: Seen) -> None:
        seen.append(launch)
        if len(seen) > MAX_LAUNCHES:
            raise UnsupportedError(
                f"this call makes over {MAX_LAUNCHES} launches, which is more than a profile holds; "
                "profile a part of x, or a contiguous copy"
            )

    def launch(kernel: Kernel, *tensors: Any) -> None:
        cubin = compiled(kernel.source, device.arch)
        shared_bytes = cubin.shared_bytes + kernel.shared_bytes
        note(Seen(kernel.source.label, cubin, kernel.grid, kernel.threads, shared_bytes, kernel.cluster, kernel))
        if runs:
            kernel.load()(tensors, addresses_of(tensors))

    stages = [PythonStage(functools.partial(launch, s)) if isinstance(s, Kernel) else s for s in planned.program.stages]
    watched = planned.program._replace(stages=stages)
    runner = planned.pieces.load(watched) if planned.pieces else watched.load()
    with contextlib.ExitStack() as watching:
        watching.enter_context(own_launches_to(lambda kernel: launch(kernel, *tensors)))
        if has_python_stages(planned) and ("triton" in sys.modules or find_spec("triton")):
            watching.enter_context(_watching_triton(note, None if runs else device))
        runner(tensors, addresses_of(tensors))
    return seen


def has_python_stages(planned: Planned) -> bool:
    return bool(planned.program) and not all(isinstance(stage, Kernel) for stage in planned.program.stages)  # type: ignore[union-attr]


def own_launches_to(handle: Callable[[Kernel], None]) -> contextlib.AbstractContextManager[None]:
    """Inside, calling a `Launch` starts nothing. `handle` gets it as a stage of a program, with its arguments."""

    def as_kernel(launch: launcher.Launch, arguments: Sequence[int | float]) -> None:
        codes = launch.signature.split()
        if len(arguments) != len("".join(codes)):
            raise TypeError(f"the signature {launch.signature!r} does not take {len(arguments)} arguments")
        remaining = iter(arguments)
        structs = tuple({str(at): Value(code, next(remaining)) for at, code in enumerate(word)} for word in codes)
        handle(Kernel(launch.source, launch.grid, launch.threads, structs, *launch.options))

    return launcher.redirected(as_kernel)


@contextlib.contextmanager
def _watching_triton(note: Callable[[Seen], None], absent_gpu: Device | None) -> Iterator[None]:
    """Report each Triton launch. For an absent GPU, Triton compiles for that one and launches nothing."""
    from triton.backends.compiler import GPUTarget
    from triton.runtime import jit

    real_run = jit.JITFunction.run

    def run(function: Any, *arguments: Any, grid: Any, warmup: bool, **options: Any) -> Any:
        built = real_run(function, *arguments, grid=grid, warmup=warmup or absent_gpu is not None, **options)
        if not warmup:
            sizes = grid(dict(zip(function.arg_names, arguments, strict=False)) | options) if callable(grid) else grid
            cubin = Cubin(built.name, built.asm["cubin"], 0, *recorded_usage(built.asm["cubin"]))
            note(Seen(built.name, cubin, math.prod(sizes), built.metadata.num_warps * WARP, built.metadata.shared))
        return built

    with contextlib.ExitStack() as patches:
        patches.enter_context(mock.patch.object(jit.JITFunction, "run", run))
        if absent_gpu:
            major, minor = absent_gpu.capability
            stand_in = SimpleNamespace(
                get_current_device=lambda: absent_gpu.arch,  # This keeps its kernels apart from a real GPU's.
                get_current_stream=lambda device: None,
                get_current_target=lambda: GPUTarget("cuda", 10 * major + minor, WARP),
            )
            patches.enter_context(mock.patch.object(jit, "driver", SimpleNamespace(active=stand_in)))
        yield
