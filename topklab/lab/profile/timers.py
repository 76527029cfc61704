"""Running a program with timers in its kernels. Every variant and fork gets them this way, with no code of its own."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from topklab.core.errors import UnsupportedError
from topklab.core.integers import ceil_div
from topklab.kernels.cute.device.timer_layout import MARK_WORDS, RECORD_WORDS
from topklab.lab.profile.launches import own_launches_to
from topklab.lab.profile.sources import with_timers
from topklab.lab.profile.stamps import Stamps
from topklab.runtime.cubin import Source
from topklab.runtime.cute import CuteSource
from topklab.runtime.parameters import i64, u32
from topklab.runtime.program import Kernel, Program, PythonStage, addresses_of

# Of a larger grid only a sample is timed. This is about as many blocks as an H100 can hold at once. It keeps the
# timers' own stores, and the size of a saved profile, small however many blocks there are.
MAX_TIMED_BLOCKS = 4096
MAX_MARKS = 256  # that one block may pass. More would cost more time than the overhead that profiles promise.
_SPARE_MARKS = 8


def group_bits_of(grid: int) -> int:
    """One block is timed in each group of 2^bits. Each value is a build of its own, so only even ones are used."""
    bits = (ceil_div(grid, MAX_TIMED_BLOCKS) - 1).bit_length()
    return bits + bits % 2


def timed_source(kernel: Kernel) -> Source | None:
    return with_timers(kernel.source, group_bits_of(kernel.grid))


class Timers:
    """Runs a program with timers, and keeps the stamps of each launch in a buffer of their own.

    How many marks a block passes depends on the data, so a first run only counts them. `buffers_for` then makes the
    buffers of each later run.
    """

    def __init__(self, program: Program, pieces: Any = None) -> None:
        stages = [self._stage(stage) if isinstance(stage, Kernel) else stage for stage in program.stages]
        timed = program._replace(stages=stages)
        self._runner = pieces.load(timed) if pieces else timed.load()
        self._buffers: Iterator[torch.Tensor] | None = None
        self._stamps: list[Stamps] = []

    def run(self, tensors: Sequence[Any], buffers: Sequence[torch.Tensor] | None = None) -> list[Stamps]:
        """Queue one call. The stamps are there once the device has done it. Without buffers, marks are only counted."""
        self._stamps = []
        self._buffers = None if buffers is None else iter(buffers)
        # A registered function may launch kernels of its own, which are not among the program's stages.
        with own_launches_to(lambda kernel: self._launch(kernel, *tensors)):
            self._runner(tensors, addresses_of(tensors))
        return self._stamps

    def _stage(self, kernel: Kernel) -> PythonStage:
        return PythonStage(functools.partial(self._launch, kernel))

    def _launch(self, kernel: Kernel, *tensors: Any) -> None:
        source = timed_source(kernel)
        if source is None:
            kernel.load()(tensors, addresses_of(tensors))
            return
        group_bits = group_bits_of(kernel.grid)
        records = self._next_buffer(ceil_div(kernel.grid, 1 << group_bits), tensors[0])
        capacity = (records.shape[1] - RECORD_WORDS) // MARK_WORDS
        buffer = {"records": i64(records.data_ptr()), "capacity": u32(capacity), "group_bits": u32(group_bits)}
        # The CuTe DSL takes each field of a struct as a parameter of its own.
        extra = tuple(buffer.values()) if isinstance(source, CuteSource) else (buffer,)
        timed = kernel._replace(source=source, parameters=(*kernel.parameters, *extra))
        timed.load()(tensors, addresses_of(tensors))
        self._stamps.append(Stamps(kernel, group_bits, records))

    def _next_buffer(self, groups: int, x: torch.Tensor) -> torch.Tensor:
        if self._buffers is None:
            return x.new_zeros((groups, RECORD_WORDS), dtype=torch.int32)
        records = next(self._buffers, None)
        if records is None or len(records) != groups:
            raise UnsupportedError("the variant's launches differ from one call to the next, so they cannot be timed")
        return records


def buffers_for(counted: Sequence[Stamps], calls: int) -> list[list[torch.Tensor]]:
    """For each of some calls, a buffer for each launch.

    They are made before any call is queued. A kernel that starts early stamps its start while the kernel before it
    still runs, so its buffer must not be memory that torch's allocator has just taken back from that one.
    """
    shapes = []
    for stamps in counted:
        marks = stamps.max_marks()
        if marks > MAX_MARKS:
            raise UnsupportedError(
                f"a block of {stamps.kernel.source.label} passed {marks:,} marks, and a profile keeps at most "
                f"{MAX_MARKS}; move the marks out of the innermost loop"
            )
        capacity = 2 * marks + _SPARE_MARKS  # Races can change a block's path from run to run.
        shapes.append((calls, len(stamps.records), RECORD_WORDS + capacity * MARK_WORDS))
    by_launch = [stamps.records.new_zeros(shape) for stamps, shape in zip(counted, shapes, strict=True)]
    return [[buffers[call] for buffers in by_launch] for call in range(calls)]
