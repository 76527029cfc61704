"""Marks for topklab.profile, which times the phases of a kernel. The twin of phase.cuh and timer.cuh.

    phase("gather")        the phase before ends here, and "gather" begins
    phase("pass", number)  the same, with a number from 0 to 254 that may be known only at run time

The name must be a string literal, because the host finds it in the source. Thread 0 of a block takes the time, so a
mark counts only where that thread passes. It may stand in any function that the kernel calls between `start_timer` and
`stop_timer`. In a kernel that is not being profiled, all three emit no code.
"""

from contextvars import ContextVar
from typing import NamedTuple

import cutlass
from cutlass import Boolean, Int32, Int64, Uint32, cute

from topklab.kernels.cute.device import timer_layout as layout
from topklab.kernels.cute.device.sizes import WARP


class TimerBuffer(NamedTuple):
    """The parameters that a profiled kernel takes after its own."""

    records: Int64  # the address of one record for each group of blocks
    capacity: Int32  # the marks that a record has room for
    group_bits: Int32  # One block is timed in each group of 2^group_bits.


class _Timer(NamedTuple):
    buffer: TimerBuffer
    is_timekeeper: Boolean  # whether this is thread 0 of a timed block
    mark_count: cute.Pointer  # It lies in shared memory, so that it takes no register from the kernel.


# The timer of the kernel that is being compiled. With it, a mark can stand in a function that is handed no timer.
_current: ContextVar[_Timer | None] = ContextVar("timer", default=None)


def timer_argument(timed: bool) -> TimerBuffer | None:
    """The argument to compile against. The DSL makes no parameter for None."""
    return TimerBuffer(Int64(0), Int32(0), Int32(0)) if timed else None


def start_timer(buffer: TimerBuffer | None) -> None:
    if buffer is None:
        _current.set(None)
        return
    is_timekeeper = _block_is_timed(buffer) & (cute.arch.thread_idx()[0] == 0)
    timer = _Timer(buffer, is_timekeeper, cute.arch.alloc_smem(Int32, 1, alignment=16))
    _current.set(timer)
    _stamp_start(timer)


def phase(name: str, number: Int32 | int = -1) -> None:
    if (timer := _current.get()) is not None:
        code = Uint32(layout.hash_of_phase(name)) | Uint32(number + 1 & layout.NUMBER_MASK)
        _stamp_mark(timer, code)


def stop_timer() -> None:
    if (timer := _current.get()) is not None:
        _stamp_end(timer)
        _current.set(None)


def _block_is_timed(buffer: TimerBuffer) -> Boolean:
    """As in timer.cuh, the timed block's place in its group changes from group to group."""
    block = cute.arch.block_idx()[0]
    place_mask = (Int32(1) << buffer.group_bits) - 1
    return (block ^ (block >> buffer.group_bits)) & place_mask == 0


def _field(buffer: TimerBuffer, dtype: type, word: Int32 | int) -> cute.Pointer:
    """A pointer to a word of this block's record."""
    record_words = layout.RECORD_WORDS + buffer.capacity * layout.MARK_WORDS
    group = cute.arch.block_idx()[0] >> buffer.group_bits
    address = buffer.records + 4 * Int64(Uint32(group * record_words + word))
    return cute.make_ptr(dtype, address, cutlass.AddressSpace.gmem, assumed_align=dtype.width // 8)


@cute.jit
def _stamp_start(timer: _Timer) -> None:
    if timer.is_timekeeper:
        nanoseconds, cycles = cute.arch.globaltimer(), cute.arch.clock64()
        _field(timer.buffer, Int64, layout.START_NANOSECONDS)[0] = nanoseconds
        _field(timer.buffer, Int64, layout.START_CYCLES)[0] = cycles
        timer.mark_count[0] = Int32(0)


@cute.jit
def _stamp_mark(timer: _Timer, code: Uint32) -> None:
    if timer.is_timekeeper:
        cycles = cute.arch.clock64()
        count = timer.mark_count[0]
        if count < timer.buffer.capacity:
            mark = _field(timer.buffer, Int64, layout.RECORD_WORDS + count * layout.MARK_WORDS)
            mark[0] = cycles << 32 | Int64(code)
        timer.mark_count[0] = count + 1


@cute.jit
def _stamp_end(timer: _Timer) -> None:
    """Every warp stamps its end, because a block holds its SM until the last one is done."""
    thread = cute.arch.thread_idx()[0]
    if _block_is_timed(timer.buffer) & (thread & WARP - 1 == 0):
        _field(timer.buffer, Int32, layout.WARP_ENDS + (thread >> 5))[0] = Int32(cute.arch.clock64())
        if timer.is_timekeeper:
            nanoseconds, cycles = cute.arch.globaltimer(), cute.arch.clock64()
            _field(timer.buffer, Int64, layout.END_NANOSECONDS)[0] = nanoseconds
            _field(timer.buffer, Int64, layout.END_CYCLES)[0] = cycles
            _field(timer.buffer, Int32, layout.SM)[0] = cute.arch.smid()
            _field(timer.buffer, Int32, layout.MARK_COUNT)[0] = timer.mark_count[0]
