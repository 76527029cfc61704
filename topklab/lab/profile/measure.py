"""The part of a profile that needs a GPU: the call's time without timers and with them, and the floor's.

All three are timed as `topklab.bench` times a cold call. The stamps come from the very replays whose time is compared,
so the overhead that a profile reports is that of the run that it shows.
"""

import json
import statistics
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import torch

from topklab.calls.operator import Inputs, Output, Planned
from topklab.core.errors import UnsupportedError
from topklab.core.integers import ceil_div
from topklab.core.problem import VECTOR_BYTES, address
from topklab.lab.bench import timing
from topklab.lab.bench.floor import Floor
from topklab.lab.bench.workloads import Workload
from topklab.lab.profile.launches import has_python_stages
from topklab.lab.profile.phases import one_after_another
from topklab.lab.profile.stamps import Stamps, segments_of
from topklab.lab.profile.timers import Timers, buffers_for
from topklab.lab.profile.tools import short_name
from topklab.runtime.program import addresses_of

_CALLS = 5  # whose stamps are read. Each figure of a phase is the median of these.
_SAMPLES, _BUDGET_S = 15, 0.1
_GPU_ACTIVITIES = ("kernel", "gpu_memset", "gpu_memcpy")  # as torch's profiler names them


class Measured(NamedTuple):
    microseconds: float
    timed_microseconds: float | None  # None if no kernel has timers
    calls: list[pd.DataFrame]  # the blocks' segments, of several timed calls
    # Gives the `kernel`, `start` and `end` of all that a call with Python stages puts on the GPU. It uses torch's
    # profiler, which may stay attached to the process and slow its launches, so call it after all timing.
    activities: Callable[[], pd.DataFrame]


class Bench:
    """Copies of one input at distinct addresses, so that no call finds its input in L2."""

    def __init__(self, inputs: Inputs, outputs: Sequence[Output]) -> None:
        x, *self._other_inputs = inputs
        assert x is not None
        self._outputs = outputs
        self._flush = timing.flush_buffer()
        span = _memory_of(x)
        if span.nbytes >= self._flush.nbytes:  # Reading it evicts all of its own start.
            self._copies = [x, x]
        else:
            self._copies = [_copy_of(x, span) for _ in range(timing.inputs_needed(span.nbytes))]

    def tensors(self, x: torch.Tensor) -> tuple[Any, ...]:
        return (x, *self._other_inputs, *(x.new_empty(output.shape, dtype=output.dtype) for output in self._outputs))

    def floor(self, workload: Workload) -> float:
        """The microseconds of a kernel that only reads as many bytes, and writes as many."""
        count = len(self._copies)
        is_usable = all(x.is_contiguous() and address(x) % VECTOR_BYTES == 0 for x in self._copies)
        if is_usable:
            inputs = self._copies
        elif workload.input_bytes >= self._flush.nbytes:
            inputs = [self._flush.new_zeros(workload.input_bytes, dtype=torch.uint8)] * 2
        else:
            count = min(count, timing.inputs_needed(workload.input_bytes))
            inputs = [self._flush.new_zeros(workload.input_bytes, dtype=torch.uint8) for _ in range(count)]
        replay = timing.Replay(Floor(workload, self._flush.device), inputs, self._flush)
        return statistics.median(replay.samples(_SAMPLES, _BUDGET_S))

    def measure(self, planned: Planned, has_timers: bool) -> Measured:
        assert planned.program
        runner = planned.pieces.load(planned.program) if planned.pieces else planned.program.load()

        def plain_call(x: torch.Tensor) -> None:
            tensors = self.tensors(x)
            runner(tensors, addresses_of(tensors))

        plain = self._captured(plain_call, planned.variant)
        timed_microseconds, calls = None, []
        if has_timers:
            timed, stamps = self._captured_with_timers(planned)
            samples = timing.samples_in_turn([plain, timed], _SAMPLES, _BUDGET_S)
            microseconds, timed_microseconds = map(statistics.median, samples)
            calls = _read_calls(timed, stamps)
        else:
            microseconds = statistics.median(plain.samples(_SAMPLES, _BUDGET_S))
        activities = plain.activities if has_python_stages(planned) else lambda: activities_of([], 1)
        return Measured(microseconds, timed_microseconds, calls, activities)

    def _captured_with_timers(self, planned: Planned) -> tuple["_Replay", list[list[Stamps]]]:
        assert planned.program
        timers = Timers(planned.program, planned.pieces)
        counted = timers.run(self.tensors(self._copies[0]))
        buffers = iter(buffers_for(counted, 1 + len(self._copies)))  # A replay makes one call before it captures.
        stamps: list[list[Stamps]] = []
        replay = self._captured(lambda x: stamps.append(timers.run(self.tensors(x), next(buffers))), planned.variant)
        return replay, stamps[-replay.calls :]

    def _captured(self, call: Callable[[torch.Tensor], None], variant: str) -> "_Replay":
        try:
            return _Replay(call, self._copies, self._flush)
        except RuntimeError as error:
            if "captur" not in f"{error} {error.__context__}".lower():
                raise
            raise UnsupportedError(
                f"variant {variant!r} cannot be captured in a CUDA graph, which timing needs. It must launch on "
                f"torch's current stream, and never wait for the GPU: {str(error).splitlines()[0]}"
            ) from error


class _Replay(timing.Replay):
    def activities(self) -> pd.DataFrame:
        """One more replay, under torch's profiler, which has the GPU stamp the start and the end of each launch."""
        self._set_cache()
        torch.cuda.synchronize()
        with warnings.catch_warnings(action="ignore"), tempfile.TemporaryDirectory() as folder:
            with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
                self._graph.replay()
                torch.cuda.synchronize()
            path = Path(folder, "trace.json")
            profiler.export_chrome_trace(str(path))
            events = json.loads(path.read_bytes())["traceEvents"]
        return activities_of([event for event in events if event.get("cat") in _GPU_ACTIVITIES], self.calls)


def activities_of(events: list[dict[str, Any]], calls: int) -> pd.DataFrame:
    """The launches of one call, with the median of each time over the calls. Empty if the profiler lost any."""
    if not events or len(events) % calls:
        return pd.DataFrame({"kernel": [], "start": [], "end": []})
    launches = pd.DataFrame(events).sort_values("ts", ignore_index=True)
    per_call = len(launches) // calls
    launches["start"] = launches.ts - launches.groupby(launches.index // per_call).ts.transform("min")
    medians = launches.groupby(launches.index % per_call).agg(
        kernel=("name", "first"), start=("start", "median"), duration=("dur", "median")
    )
    ends = medians.start + medians.duration
    return pd.DataFrame({"kernel": medians.kernel.map(short_name), "start": medians.start, "end": ends})


def _read_calls(replay: timing.Replay, stamps: list[list[Stamps]]) -> list[pd.DataFrame]:
    """A replay's first call is not used, so a replay of few calls is repeated."""
    calls: list[pd.DataFrame] = []
    for _ in range(ceil_div(_CALLS, replay.calls - 1)):
        replay.sample()
        calls += one_after_another(segments_of(stamps[-_CALLS - 1 :]))
    return calls


def _memory_of(x: torch.Tensor) -> torch.Tensor:
    """All elements from x's first to its last, with those that its strides skip."""
    length = 1 + sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
    return x.as_strided((length,), (1,))


def _copy_of(x: torch.Tensor, memory: torch.Tensor) -> torch.Tensor:
    """A copy with x's strides and alignment, on both of which the plan depends."""
    offset = address(x) % VECTOR_BYTES // x.itemsize
    copy = x.new_empty(offset + len(memory))
    copy[offset:] = memory
    return copy.as_strided(x.shape, x.stride(), offset)
