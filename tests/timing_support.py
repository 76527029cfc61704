"""Lets the measuring loop run on the CPU: real calls and real checks, on a clock that the test sets."""

import dataclasses
from contextlib import contextmanager
from unittest import mock

import torch

from topklab.lab.bench import contestants, loop, manifest, measure, timing


class EagerReplay:
    """Like a graph, it holds the inputs and runs on whatever they hold at the time."""

    def __init__(self, call, inputs, flush=None):
        self._call, self._x, self.calls = call, inputs[-1], len(inputs)

    def sample(self):
        self.result = self._call(self._x)
        return 10.0


@contextmanager
def on_cpu():
    floor = dataclasses.replace(contestants.FLOOR, prepare=lambda *_: (lambda x: None, "one_read"))
    with (
        mock.patch.object(measure, "gpu", lambda: torch.device("cpu")),
        mock.patch.object(loop, "MAX_SAMPLES", 3),
        mock.patch.object(manifest, "driver_version", lambda: "none"),
        mock.patch.object(timing, "Replay", EagerReplay),
        mock.patch.object(timing, "flush_buffer", lambda: torch.zeros(1)),
        mock.patch.object(contestants, "FLOOR", floor),
    ):
        yield
