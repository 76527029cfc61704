"""topklab.bench: time one case, cold, warm and eagerly."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

from topklab.calls import arguments, arrays
from topklab.calls.explain import as_variant_and_plan
from topklab.core.errors import require
from topklab.core.keys import dtype_name
from topklab.dispatch.registry import Editable, lookup, pinned
from topklab.lab.bench import measure, timing
from topklab.lab.bench.contestants import PEERS, Contestant, line_up, own
from topklab.lab.bench.distributions import fill
from topklab.lab.bench.loop import Entry, Outcome, check_then_time, enter
from topklab.lab.bench.manifest import manifest_of
from topklab.lab.bench.records import Record, case_record, sample_records, table_of, torch_kernels
from topklab.lab.bench.settings import Names, Settings, known, words
from topklab.lab.bench.workloads import Call, Workload
from topklab.lab.check.judge import Judge

if TYPE_CHECKING:
    from topklab.lab.bench.samples import Samples

TopK = Callable[[torch.Tensor, int], Any]

TIMINGS = ("cold", "warm", "eager")
_BUDGET_S = 0.25  # per contestant and timing; only a slow contestant runs out of it


def bench(
    x_or_shape: Any,
    k: int,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
    *,
    fn: TopK | Mapping[str, TopK] | None = None,
    variants: str | Editable | Iterable[str | Editable] = (),
    peers: Names = (),
    timings: Names = TIMINGS,
    dtype: torch.dtype | None = None,
    distribution: str | None = None,
    device: torch.device | str | None = None,
    samples: int = 15,
    seed: int = 0,
) -> "Samples":
    """Time topklab.topk, torch.topk and the one-read floor on one case: a row per sample, as `topklab measure` writes.

    The result is a DataFrame, which a notebook shows as a chart of the medians.

    Every result is checked first. A contestant that is wrong, fails or refuses has one row, with its `status` and
    `detail` and no time. Without a GPU, eager calls are timed on the CPU, and `device` and `detail` say so.

    Args:
        x_or_shape: a tensor or array, of which contiguous copies are timed; or a shape, such as (64, 151936).
        dim: the first or the last dimension. The others are folded into rows.
        fn: your own `fn(x, k)`, as for `topklab.check`, or several by name. It may break ties as it likes.
        variants, peers: more contestants, by name or `all`. A variant may also be a `topklab.fork`.
        timings: `cold` is device time with a flushed L2 and `warm` with the input in it, both from CUDA-graph replays.
            `eager` is the wall time of plain calls one after another, host work included.
        dtype, distribution, seed: which values are made for a shape. By default they are normal and float32.
        device: by default the GPU, if there is one.
        samples: the most samples to take of each contestant and timing.
    """
    samples_module = require("topklab.lab.bench.samples", "measure")  # A missing pandas shows before the timing.
    where = _device(device)
    if arguments.as_int("samples", samples) < 1:
        raise ValueError(f"samples must be at least 1, not {samples}")
    given = _given(x_or_shape)
    if not given.is_meta and (dtype or distribution):
        raise ValueError("dtype and distribution are for a shape; a tensor brings its own")
    workload = _workload(given.to(dtype or given.dtype), k, dim, largest, sorted)
    names, forks = _names_and_forks(variants)
    settings = Settings.over([workload], distribution or "normal", names, peers, seed)
    if len(settings.distributions) != 1:
        raise ValueError(f"bench takes one distribution, not {distribution!r}; `topklab measure` takes several")
    values = settings.distributions[0] if given.is_meta else "own"
    if given.is_meta and not workload.dtype.is_floating_point:
        raise ValueError(f"the distributions are of floats; pass a tensor to time {dtype_name(workload.dtype)}")
    kinds = known("timing", words(timings) or ["all"], TIMINGS)
    contestants = _with_own(line_up((*settings.variants, *forks), settings.peers), fn)
    measure.refuse_override(where)
    on_gpu = where.type == "cuda"
    if not on_gpu:
        kinds = ("eager",)

    with torch.cuda.device(where if on_gpu else -1), torch.random.fork_rng([where] if on_gpu else []), torch.no_grad():
        count = timing.inputs_needed(workload.input_bytes) if "cold" in kinds else 1
        inputs = [torch.empty(workload.shape, dtype=workload.dtype, device=where) for _ in range(count)]

        def refill() -> None:
            torch.manual_seed(seed)
            # Every kind of timing uses the last input. Filled first, its values do not depend on how many there are.
            for x in reversed(inputs):
                if given.is_meta:
                    fill(x, workload, values)
                else:
                    x.copy_(given.reshape(x.shape))

        records: list[Record] = []
        for kind in kinds:
            for x in inputs:  # graphs are captured on zeros, so work that escapes the capture leaves a wrong result
                x.zero_()
            records += _measure(kind, contestants, workload, values, sorted, inputs, refill, samples)
        manifest = manifest_of(settings, where)
    frame = samples_module.Samples(table_of(records))
    frame["device"] = manifest["gpu"]["name"] if on_gpu else "cpu"
    if not on_gpu:
        frame.loc[frame.status == "ok", "detail"] = "timed eagerly on the CPU, which says nothing about a GPU"
    frame.attrs["topklab"] = manifest | {"distributions": [values], "torch_topk": torch_kernels(frame)}
    return frame


def _measure(
    kind: str,
    contestants: list[Contestant],
    workload: Workload,
    distribution: str,
    sorted: bool,
    inputs: list[torch.Tensor],
    refill: Callable[[], None],
    samples: int,
) -> list[Record]:
    """One kind of timing for every contestant. `refill` writes the case's values into the inputs."""
    make_timer = _timer_maker(kind, inputs)
    entries = [
        Entry(Outcome("unsupported", "it needs a GPU"), sorted, contestant.whole_contract)
        if contestant.needs_gpu and not inputs[0].is_cuda
        else enter(contestant, workload, sorted, inputs[0], make_timer)
        for contestant in contestants
    ]
    refill()
    judge = Judge(inputs[-1].clone(), workload.k, workload.dim, workload.largest)

    def undo_writes() -> bool:
        changed = not judge.has_input(inputs[-1])
        if changed:
            refill()
        return changed

    outcomes = check_then_time(entries, judge, _BUDGET_S, samples, undo_writes)
    records: list[Record] = []
    for contestant, entry, outcome in zip(contestants, entries, outcomes, strict=True):
        case = case_record(workload, distribution, sorted, contestant) | {"timing": kind}
        records += sample_records(case, outcome, entry.implementation)
    return records


def _timer_maker(kind: str, inputs: list[torch.Tensor]) -> Callable[[Call], timing.Timer]:
    if kind == "cold":
        return functools.partial(timing.Replay, inputs=inputs, flush=timing.flush_buffer())
    return functools.partial(timing.WarmReplay if kind == "warm" else timing.Eager, x=inputs[-1])


def _names_and_forks(variants: Any) -> tuple[list[str], list[str]]:
    """The forks are pinned here, so that reading their files is no part of an eager time."""
    listed = variants if isinstance(variants, Iterable) and not isinstance(variants, str) else [variants]
    names = words([str(as_variant_and_plan(variant, None)[0]) for variant in listed])
    forks = [name for name in dict.fromkeys(names) if name in pinned()]
    shown = [lookup(name).name for name in forks]
    if clashes := [name for name in shown if shown.count(name) > 1 or name in (*names, *PEERS)]:
        raise ValueError(f"two contestants are named {clashes[0]!r}; give each fork a name of its own")
    return [name for name in names if name not in forks], forks


def _device(device: torch.device | str | None) -> torch.device:
    where = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    if where.type not in ("cpu", "cuda"):
        raise ValueError(f"device must be a CUDA GPU or the CPU, not {where}")
    if where.type == "cpu":
        return where
    current = measure.gpu()
    return current if where.index is None else where


def _given(x_or_shape: Any) -> torch.Tensor:
    """The caller's tensor or array as a tensor. A shape becomes a meta tensor, which has no values."""
    if isinstance(x_or_shape, torch.Tensor):
        return x_or_shape.detach()
    if arrays.library_of(x_or_shape):
        return arrays.as_tensor(x_or_shape)
    shape = x_or_shape if isinstance(x_or_shape, Sequence) else [x_or_shape]
    if not all(type(size) is int and size > 0 for size in shape):
        raise TypeError(f"expected a tensor, an array or a shape such as (64, 151936), not {x_or_shape!r:.60}")
    return torch.empty(tuple(shape), dtype=torch.float32, device="meta")


def _workload(x: torch.Tensor, k: int, dim: int, largest: bool, sorted: bool) -> Workload:
    arguments.check_input(x)
    k, dim = arguments.as_int("k", k), arguments.as_dim(x, dim)
    largest, sorted = arguments.as_bool("largest", largest), arguments.as_bool("sorted", sorted)
    if not (x.dim() and x.numel() and 1 <= k <= x.shape[dim]):
        raise ValueError(f"there is nothing to time for k={k} on shape {tuple(x.shape)}: it takes 1 <= k <= n")
    last = dim % x.dim() == x.dim() - 1
    if not (last or dim % x.dim() == 0):
        raise ValueError(f"bench times the first or the last dimension, not dim={dim} of {x.dim()}")
    return Workload("own", x.numel() // x.shape[dim], x.shape[dim], k, x.dtype, -1 if last else 0, largest)


def _with_own(contestants: list[Contestant], fn: TopK | Mapping[str, TopK] | None) -> list[Contestant]:
    """The contestants with the user's own functions, which go just before the floor."""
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
