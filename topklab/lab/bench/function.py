"""topklab.bench: time one case, cold, warm and eagerly."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

from topklab.calls import arguments, arrays
from topklab.core.errors import UnsupportedError, require
from topklab.core.keys import dtype_name
from topklab.lab.bench import measure, timing
from topklab.lab.bench.contestants import PEERS, Contestant, line_up, own
from topklab.lab.bench.distributions import fill
from topklab.lab.bench.manifest import manifest_of
from topklab.lab.bench.runs import COLUMNS
from topklab.lab.bench.settings import Names, Settings, known, words
from topklab.lab.bench.workloads import Call, Workload
from topklab.lab.check.referee import Referee

if TYPE_CHECKING:
    import pandas as pd

TopK = Callable[[torch.Tensor, int], Any]
Timer = timing.Replay | timing.Eager

TIMINGS = ("cold", "warm", "eager")
_BUDGET_S = 0.25  # per contestant and timing; it only shortens the series of a slow one


def bench(
    x_or_shape: Any,
    k: int,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
    *,
    fn: TopK | Mapping[str, TopK] | None = None,
    variants: Names = (),
    peers: Names = (),
    timings: Names = TIMINGS,
    dtype: torch.dtype | None = None,
    distribution: str | None = None,
    device: torch.device | str | None = None,
    samples: int = 15,
    seed: int = 0,
) -> "pd.DataFrame":
    """Time topklab.topk, torch.topk and the one-read floor on one case: a row per sample, as `topklab measure` writes.

    Every result is checked first. A contestant that is wrong, fails or refuses has one row, with its `status` and
    `detail` and no time. Without a GPU, eager calls are timed on the CPU, and `device` and `detail` say so.

    Args:
        x_or_shape: a tensor or array, of which contiguous copies are timed; or a shape, such as (64, 151936).
        dim: the first or the last dimension. The others are folded into rows.
        fn: your own `fn(x, k)`, as for `topklab.check`, or several by name. It may break ties as it likes.
        variants, peers: more contestants, by name or `all`.
        timings: `cold` is device time with a flushed L2 and `warm` with the input in it, both from CUDA-graph replays.
            `eager` is the wall time of plain calls one after another, host work included.
        dtype, distribution, seed: of the values made for a shape. By default normal float32 ones.
        device: by default the GPU, if there is one.
        samples: the most per contestant and timing.
    """
    pandas, where = require("pandas", "measure"), _device(device)
    if arguments.as_int("samples", samples) < 1:
        raise ValueError(f"samples must be at least 1, not {samples}")
    given = _given(x_or_shape)
    if not given.is_meta and (dtype or distribution):
        raise ValueError("dtype and distribution are for a shape; a tensor brings its own")
    workload = _workload(given.to(dtype or given.dtype), k, dim, largest, sorted)
    settings = Settings.over([workload], distribution or "normal", variants, peers, seed)
    if len(settings.distributions) != 1:
        raise ValueError(f"bench takes one distribution, not {distribution!r}; `topklab measure` takes several")
    values = settings.distributions[0] if given.is_meta else "own"
    if given.is_meta and not workload.dtype.is_floating_point:
        raise ValueError(f"the distributions are of floats; pass a tensor to time {dtype_name(workload.dtype)}")
    kinds = known("timing", words(timings) or ["all"], TIMINGS)
    contestants = _with_own(line_up(settings.variants, settings.peers), fn)
    measure.refuse_override(where)
    on_gpu = where.type == "cuda"
    if not on_gpu:
        kinds = ("eager",)

    with torch.cuda.device(where if on_gpu else -1), torch.random.fork_rng([where] if on_gpu else []), torch.no_grad():
        count = timing.inputs_needed(workload.input_bytes) if "cold" in kinds else 1
        inputs = [torch.empty(workload.shape, dtype=workload.dtype, device=where) for _ in range(count)]

        def refill() -> None:
            torch.manual_seed(seed)
            for x in reversed(inputs):  # the last is every timing's, so it must not depend on how many there are
                fill(x, workload, values) if given.is_meta else x.copy_(given.reshape(x.shape))

        records = [
            measure.case_record(workload, values, sorted, contestant) | {"timing": kind} | outcome
            for kind in kinds
            for contestant, outcome in _time(kind, contestants, workload, sorted, inputs, refill, samples)
        ]
        manifest = manifest_of(settings, where)
    frame = pandas.DataFrame(records, columns=COLUMNS).astype({"microseconds": float})
    frame["device"] = manifest["gpu"]["name"] if on_gpu else "cpu"
    if not on_gpu:
        frame.loc[frame.status == "ok", "detail"] = "timed eagerly on the CPU, which says nothing about a GPU"
    frame.attrs["topklab"] = manifest | {"distributions": [values], "torch_topk": measure.torch_kernels(frame)}
    return frame


def _time(
    kind: str,
    contestants: list[Contestant],
    workload: Workload,
    sorted: bool,
    inputs: list[torch.Tensor],
    refill: Callable[[], None],
    samples: int,
) -> Iterator[tuple[Contestant, measure.Record]]:
    """Graphs are captured on zeros, so a call that escapes the capture leaves a stale result, which is caught."""
    for x in inputs:
        x.zero_()
    flush = timing.flush_buffer() if kind == "cold" else None
    outcomes: dict[Contestant, measure.Record] = {contestant: {} for contestant in contestants}
    timers: dict[Contestant, Timer] = {}
    for contestant, outcome in outcomes.items():
        with measure.noting(outcome):
            if not inputs[0].is_cuda and contestant.needs_gpu:
                raise UnsupportedError("it needs a GPU")
            call, outcome["implementation"] = contestant.prepare(workload, sorted, inputs[0])
            timers[contestant] = _timer(kind, call, inputs, flush)
    refill()
    referee = Referee(inputs[-1].clone(), workload)
    for contestant, timer in timers.items():
        with measure.noting(outcomes[contestant]):
            timer.sample()
            if contestant.role != "floor" and (fault := referee.fault(timer.result, sorted, contestant.whole_contract)):
                outcomes[contestant] |= {"status": "wrong", "detail": fault}
        if contestant.role == "own" and not referee.is_about(inputs[-1]):
            outcomes[contestant] |= {"status": "wrong", "detail": "it wrote to x"}
            refill()
    right = {contestant: timer for contestant, timer in timers.items() if "status" not in outcomes[contestant]}
    times = dict(zip(right, timing.samples_in_turn([*right.values()], samples, _BUDGET_S), strict=True))
    for contestant, outcome in outcomes.items():
        for number, taken in enumerate(times.get(contestant, [math.nan])):
            yield contestant, outcome | {"sample": number, "microseconds": taken}


def _timer(kind: str, call: Call, inputs: list[torch.Tensor], flush: torch.Tensor | None) -> Timer:
    if kind == "cold":
        return timing.Replay(call, inputs, flush)
    return (timing.WarmReplay if kind == "warm" else timing.Eager)(call, inputs[-1])


def _device(device: torch.device | str | None) -> torch.device:
    where = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    if where.type not in ("cpu", "cuda"):
        raise ValueError(f"device must be a CUDA GPU or the CPU, not {where}")
    if where.type == "cpu":
        return where
    current = measure.gpu()
    return current if where.index is None else where


def _given(x_or_shape: Any) -> torch.Tensor:
    """A shape becomes a meta tensor."""
    if isinstance(x_or_shape, torch.Tensor):
        return x_or_shape.detach()
    if arrays.library_of(x_or_shape):
        return arrays.as_tensor(x_or_shape)
    shape = x_or_shape if isinstance(x_or_shape, Sequence) else [x_or_shape]
    if not all(type(size) is int and size > 0 for size in shape):
        raise TypeError(f"expected a tensor, an array or a shape such as (64, 151936), not {x_or_shape!r:.60}")
    return torch.empty(tuple(shape), dtype=torch.float32, device="meta")


def _workload(x: torch.Tensor, k: int, dim: int, largest: bool, sorted: bool) -> Workload:
    k, dim = arguments.check_types(x, k, dim, largest, sorted, torch.int64)
    if not (x.dim() and x.numel() and 1 <= k <= x.shape[dim]):
        raise ValueError(f"there is nothing to time for k={k} on shape {tuple(x.shape)}: it takes 1 <= k <= n")
    last = dim % x.dim() == x.dim() - 1
    if not (last or dim % x.dim() == 0):
        raise ValueError(f"bench times the first or the last dimension, not dim={dim} of {x.dim()}")
    return Workload("own", x.numel() // x.shape[dim], x.shape[dim], k, x.dtype, -1 if last else 0, largest)


def _with_own(contestants: list[Contestant], fn: TopK | Mapping[str, TopK] | None) -> list[Contestant]:
    taken = {*(contestant.name for contestant in contestants), *PEERS, "<lambda>"}
    if fn is None:
        return contestants
    if not isinstance(fn, Mapping):
        name = getattr(fn.func if isinstance(fn, functools.partial) else fn, "__name__", "fn")
        fn = {"fn" if name in taken else name: fn}
    for name, function in fn.items():
        if not callable(function):
            raise TypeError(f"fn must be a function of (x, k), or several by name, not {function!r:.60}")
        if name in taken:
            raise ValueError(f"the name {name!r} is taken by another contestant")
    *others, floor = contestants
    return [*others, *(own(name, function) for name, function in fn.items()), floor]
