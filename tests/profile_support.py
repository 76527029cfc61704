"""Profiles from the emulator. The kernels run with their real timers, against the clocks of emulated_clocks.cuh."""

import ctypes
import dataclasses
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import torch

import topklab
from topklab.core.device import H100
from topklab.dispatch import registry
from topklab.lab.bench import timing
from topklab.lab.emulator import cuda
from topklab.lab.profile import collect, measure
from topklab.ops.topk.operator import TOPK
from topklab.runtime import driver
from topklab.runtime.frozen import FrozenFiles
from topklab.runtime.launcher import Launch
from topklab.runtime.nvrtc import CudaSource

FLOOR_MICROSECONDS = 2.0
_CLOCKS = Path(__file__).with_name("emulated_clocks.cuh").read_text("utf-8")
_UNTIMED_KERNEL_NANOSECONDS = 5000

OWN_KERNEL = """
#include "topklab/phase.cuh"

extern "C" __global__ void row_max(const float* x, float* values, long long* indices, int n) {
  if (threadIdx.x != 0) return;
  const float* row = x + blockIdx.x * n;
  TOPKLAB_PHASE("scan");
  int best = 0;
  for (int i = 1; i < n; ++i) best = row[i] > row[best] ? i : best;
  TOPKLAB_PHASE("store");
  values[blockIdx.x] = row[best];
  indices[blockIdx.x] = best;
}
"""


@contextmanager
def registered_kernel(folder, text=OWN_KERNEL):
    """Inside, a user's own kernel for k=1 is a variant. Yields its name."""
    path = folder / "row_max.cu"
    path.write_text(text)

    def row_max(x, k):
        rows, n = x.shape
        values, indices = x.new_empty(rows, 1), x.new_empty(rows, 1, dtype=torch.int64)
        launch = Launch(CudaSource.of(path, "row_max"), "P P P i", rows, 32)
        launch(x.data_ptr(), values.data_ptr(), indices.data_ptr(), n)
        return values, indices

    with mock.patch.dict(registry.registry()):
        topklab.register_variant("own_row_max", row_max)
        yield "own_row_max"


class _EmulatedGpu:
    """It carries the emulated time from one kernel's library to the next."""

    def __init__(self):
        self.nanoseconds = 0

    def bind(self, source, *shape):
        if "TOPKLAB_TIMER_GROUP_BITS" not in dict(source.macros):
            return self._untimed(cuda.bind(source, *shape))
        texts = tuple((path, _CLOCKS if path.name == "clocks.cuh" else text) for path, text in source.frozen.texts)
        source = dataclasses.replace(source, frozen=FrozenFiles(source.frozen.folder, texts))
        start = cuda.bind(source, *shape)
        clock = ctypes.c_uint64.in_dll(cuda.library_of(source), "emulated_nanoseconds")

        def timed_start(parameters):
            clock.value = self.nanoseconds
            start(parameters)
            self.nanoseconds = clock.value

        return timed_start

    def _untimed(self, start):
        def untimed_start(parameters):
            start(parameters)
            self.nanoseconds += _UNTIMED_KERNEL_NANOSECONDS

        return untimed_start


def emulated_profile(x, k, *variants, **options):
    """The profile, and the tensors of every call that it made."""
    gpu, calls = _EmulatedGpu(), []
    real_tensors = measure.Bench.tensors

    class Replay:
        def __init__(self, call, inputs, flush):
            call(inputs[0])
            began = gpu.nanoseconds
            for each in inputs:
                call(each)
            self.calls = len(inputs)
            self._microseconds = (gpu.nanoseconds - began) / 1e3 / self.calls

        def sample(self):
            return self._microseconds

        def activities(self):
            return measure.activities_of([], self.calls)

    def tensors(bench, copy):
        calls.append(real_tensors(bench, copy))
        return calls[-1]

    parsed = [topklab.topk.parse(x, k, variant=variant, **options) for variant in variants]
    inputs = parsed[0][1]
    plans = [TOPK.plan(request, inputs, H100) for request, _, _ in parsed]
    collector = collect.Collector(parsed[0][0], inputs, H100)
    with (
        mock.patch.object(driver, "bind", gpu.bind),
        mock.patch.object(collect, "instructions_of", lambda *_: []),  # It would take two more runs of a compiler.
        mock.patch.object(measure, "_Replay", Replay),
        mock.patch.object(measure.Bench, "tensors", tensors),
        mock.patch.object(measure.Bench, "floor", lambda *_: FLOOR_MICROSECONDS),
        mock.patch.object(timing, "flush_buffer", lambda: torch.zeros(1)),
    ):
        collector.add_times(plans, [collector.add_kernels(planned) for planned in plans])
    return collector.profile(), calls
