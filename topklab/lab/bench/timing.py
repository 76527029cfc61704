"""A call's device time, cold or warm, from CUDA-graph replays; and its eager wall time. Needs only torch."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

from topklab.core.integers import clamp

# The flush buffer is this many times the size of L2, and at least this large. Reading it evicts every cache line, and
# keeps the GPU busy until the host has queued the replay behind it.
_FLUSH_L2_MULTIPLE, _MIN_FLUSH_BYTES = 4, 256 << 20
# One replay covers about this much input, so that the graph's own launch is a small share of its time.
_REPLAY_BYTES, _MAX_INPUTS = 256 << 20, 32
_MIN_SAMPLES = 3
# An eager sample lasts about this long, so that the one wait at its end is a small share of it.
_EAGER_SAMPLE_US, _MAX_EAGER_CALLS = 2000, 200
_BURST, _REPEATS = 100, 31  # a burst is short enough never to fill the launch queue


def inputs_needed(input_bytes: int) -> int:
    """How many distinct inputs of this size a replay should cover."""
    return clamp(_REPLAY_BYTES // max(input_bytes, 1) + 1, 2, _MAX_INPUTS)


def flush_buffer() -> torch.Tensor:
    """Memory on the current GPU that, once read, leaves nothing else in L2. Replays may share one."""
    l2_bytes = torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size
    return torch.zeros(max(_FLUSH_L2_MULTIPLE * l2_bytes, _MIN_FLUSH_BYTES) // 4, device="cuda")


class Replay:
    """One call per input, captured into a graph on the current GPU and replayed once.

    `result` is what the call returned for the last input, as the latest replay left it: check it before timing.
    The inputs must lie at distinct addresses, or one call warms the cache for the next.
    """

    def __init__(
        self, call: Callable[[torch.Tensor], Any], inputs: Sequence[torch.Tensor], flush: torch.Tensor | None = None
    ) -> None:
        self._keep_alive = (call, tuple(inputs))  # the graph has only their addresses, so they must not be freed
        self.calls = len(inputs)
        self._flush = flush_buffer() if flush is None else flush
        call(inputs[0])  # compiling and loading cannot be captured
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph):
            for x in inputs:
                self.result = call(x)
        self._graph.replay()

    def sample(self) -> float:
        """Microseconds per call in one more replay."""
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self._set_cache()
        start.record()
        self._graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) * 1e3 / self.calls

    def samples(self, most: int = 15, budget_s: float = 0.1) -> list[float]:
        """Up to `most` samples. After the third, it stops once they have taken `budget_s` of device time in all."""
        return samples_in_turn([self], most, budget_s)[0]

    def _set_cache(self) -> None:
        self._flush.sum()  # a read, so that the replay has no dirty lines to write back


class WarmReplay(Replay):
    """Calls on one input, which stays in L2 as far as it fits."""

    def __init__(self, call: Callable[[torch.Tensor], Any], x: torch.Tensor) -> None:
        super().__init__(call, [x] * inputs_needed(x.nbytes), x)

    def _set_cache(self) -> None:
        self._graph.replay()


class Eager:
    """Plain calls on one input, one after another: the slower of the host and the device sets the pace."""

    def __init__(self, call: Callable[[torch.Tensor], Any], x: torch.Tensor) -> None:
        self._call, self._x, self.calls = call, x, 1
        self.sample()  # compiles and loads

    def sample(self) -> float:
        """Microseconds of wall time per call. It also sets how many calls the next sample makes."""
        started = self._time_when_idle()
        for _ in range(self.calls):
            self.result = self._call(self._x)
        taken = (self._time_when_idle() - started) * 1e6 / self.calls
        self.calls = clamp(int(_EAGER_SAMPLE_US / taken), 1, _MAX_EAGER_CALLS)
        return taken

    def _time_when_idle(self) -> float:
        """The time, once the GPU has finished all its work."""
        if self._x.is_cuda:
            torch.cuda.synchronize(self._x.device)
        return time.perf_counter()


Timer = Replay | Eager


def samples_in_turn(replays: Sequence[Timer], most: int = 15, budget_s: float = 0.1) -> list[list[float]]:
    """Samples of each timer, as `Replay.samples` takes them. They take turns, so that a drifting clock favours none."""
    taken: list[list[float]] = [[] for _ in replays]
    for turn in range(most):
        for replay, own in zip(replays, taken, strict=True):
            if turn < _MIN_SAMPLES or sum(own) * replay.calls < budget_s * 1e6:
                own.append(replay.sample())
    return taken


def burst_microseconds(call: Callable[[], Any], calls: int = _BURST, repeats: int = _REPEATS) -> tuple[float, float]:
    """Median time per call until the host has queued a burst of them, and until the GPU has finished it."""
    samples = []
    for _ in range(repeats):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        queued = time.perf_counter()
        torch.cuda.synchronize()
        samples.append((queued - start, time.perf_counter() - start))
    host, wall = (statistics.median(column) / calls * 1e6 for column in zip(*samples, strict=True))
    return host, wall
