"""topklab.profile and topklab.load_profile. Importing this needs only torch."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from topklab.calls import arguments, arrays
from topklab.calls.explain import plannable
from topklab.core import torch_private
from topklab.core.device import Device
from topklab.core.errors import UnsupportedError, require
from topklab.ops.topk.function import topk
from topklab.ops.topk.operator import TOPK
from topklab.runtime.devices import as_device, device_of

if TYPE_CHECKING:
    from topklab.lab.profile.result import Profile

MAX_VARIANTS = 16


def profile(
    x: Any,
    k: int,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
    *,
    variant: Any = None,
    variants: Iterable[Any] | None = None,
    counters: bool = True,
    device: Device | torch.device | str | int | None = None,
    **options: Any,
) -> "Profile":
    """Show where the time of `topk` goes for these arguments, and what its kernels are made of.

    Times are measured only if x is on a GPU. For a CPU or meta tensor the kernels are compiled and not run, which gives
    their registers, shared memory, occupancy and SASS. It also fills the kernel cache for a later run on a GPU.

    Args:
        variant: As for `topk`: a name, a fork, or the name of a registered function.
        variants: Several of those, to be compared, in the place of `variant`.
        counters: Whether to read hardware counters, where ncu is installed and allowed. That takes some seconds.
        device: The GPU to compile for when x is not on one. By default it is an H100.
        options: `topk`'s other keywords, such as `lengths` and `plan`. An `out` is filled by one call that is not
            timed.
    """
    require("pandas", "profile")
    from topklab.lab.profile.collect import collect

    counters = arguments.as_bool("counters", counters)
    chosen = _chosen(variant, variants)
    if len(chosen) > 1 and options.get("plan") is not None:
        raise ValueError("a plan belongs to one variant, so give it with variant= and not with several variants")
    if torch_private.operators_are_intercepted():
        raise UnsupportedError("a profile needs a plain eager call, with no transform, tracer or dispatch mode")
    with arrays.on_stream_of(x), torch.no_grad():
        parsed = [topk.parse(x, k, dim, largest, sorted, variant=each, **options) for each in chosen]
        calls = [plannable(TOPK, request, inputs) for request, inputs, _ in parsed]
        requests, inputs = [request for request, _ in calls], calls[0][1]
        tensor = inputs[0]
        assert tensor is not None
        if requests[0].k == 0 or tensor.numel() == 0:
            raise ValueError("no kernel runs for an empty result, so there is nothing to profile")
        if tensor.is_cuda:
            if device is not None:
                raise ValueError("device= is for a CPU or meta tensor; a CUDA tensor is profiled on its own GPU")
            for each in inputs:
                if each is not None:
                    arguments.check_has_memory(each)
        if options.get("out") is not None:
            topk(x, k, dim, largest, sorted, variant=chosen[-1], **options)
        with torch.cuda.device(tensor.device if tensor.is_cuda else -1):
            gpu = device_of(tensor.device) if device is None else as_device(device)
            return collect(requests, inputs, gpu, counters)


def load_profile(path: str | os.PathLike[str]) -> "Profile":
    """Read what `Profile.save` wrote. It needs no GPU and no compiler, and nothing in the file is run."""
    require("pandas", "profile")
    from topklab.lab.profile import files, result

    return result.Profile(**files.load(Path(path).expanduser()))


def _chosen(variant: Any, variants: Iterable[Any] | None) -> list[Any]:
    if variants is None:
        return [variant]
    if variant is not None:
        raise ValueError("give variant= or variants=, not both")
    chosen = list(variants) if isinstance(variants, Iterable) and not isinstance(variants, str) else [variants]
    if not 1 <= len(chosen) <= MAX_VARIANTS:
        raise ValueError(f"variants must list from 1 to {MAX_VARIANTS} variants, not {len(chosen)}")
    return chosen
