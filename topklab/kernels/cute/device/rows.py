"""The parameters of every kernel here, and reading and writing one row. The twin of layout.cuh and keys.cuh.

A key is the signed integer of core.keys.ordered_keys. An entry is a key above an inverted index: unique in its row,
and greater for the element that a stable sort puts first.
"""

from typing import Any, NamedTuple

import cutlass
from cutlass import Int32, Int64, Uint32, cute, select_

SIGN, INFINITY = -(1 << 31), 0x7F80_0000
EMPTY = -(1 << 63)  # below every entry, because no float has the lowest key


class Call(NamedTuple):
    """Each field is one kernel parameter. The first sixteen are those of kernels/layout.py."""

    input: Int64
    values: Int64
    indices: Int64
    lengths: Int64  # 0 unless rows are ragged
    rows: Int64
    n: Int64
    k: Int64
    inner: Int64
    outer_stride: Int64
    axis_stride: Int64
    inner_stride: Int64
    out_outer_stride: Int64
    out_axis_stride: Int64
    out_inner_stride: Int64
    wide_indices: Int32
    wide_lengths: Int32
    flip: Int32  # all ones for the smallest, else 0
    keep: Int32  # k's next power of two
    sorted: Int32
    trace_stride: Int32  # 64-bit words per row
    trace: Int64


class Row(NamedTuple):
    input: Int64  # the address of its first element
    length: Int32  # clamped to 0..n
    out: Int64  # the offset of its first winner
    trace: Int64  # the address of its part of the trace


def run_time_arguments() -> tuple[Call, Int32, Int32]:
    """A call, a grid and a block size to compile against. The DSL would fold a constant launch shape into the code."""
    return Call(*(kind(0) for kind in Call.__annotations__.values())), Int32(0), Int32(0)


def keep_parameters(call: Call) -> None:
    """The DSL drops a parameter that the kernel never reads, which would move the later ones. This emits no code."""
    cute.arch.inline_ptx("// parameters", read_only_args=list(call))


def at(dtype: Any, address: Int64, offset: Any = 0, alignment: int | None = None) -> cute.Pointer:
    """A pointer to element `offset` of an array in global memory."""
    address = address + Int64(offset) * (dtype.width // 8)
    return cute.make_ptr(dtype, address, cutlass.AddressSpace.gmem, assumed_align=alignment)


@cute.jit
def locate(call: Call, number: Int32) -> Row:
    outer, inner = Int64(number), Int64(0)
    if call.inner > 1:
        outer = Int64(Uint32(number) // Uint32(call.inner))
        inner = Int64(number) - outer * call.inner
    length = call.n
    if call.lengths != 0:
        if call.wide_lengths != 0:
            length = at(Int64, call.lengths, number)[0]
        else:
            length = Int64(at(Int32, call.lengths, number)[0])
        length = cutlass.max(cutlass.min(length, call.n), Int64(0))
    return Row(
        call.input + 4 * (outer * call.outer_stride + inner * call.inner_stride),
        Int32(length),
        outer * call.out_outer_stride + inner * call.out_inner_stride,
        call.trace + 8 * Int64(number) * Int64(call.trace_stride),
    )


def read_bits(call: Call, row: Row, index: Int32) -> Int32:
    return at(Int32, row.input, Int64(index) * call.axis_stride)[0]


def key_of(call: Call, bits: Int32) -> Int32:
    value = bits.bitcast(cutlass.Float32)
    return select_(value != value, Int32(INFINITY + 1), _negate_if_signed(bits)) ^ call.flip


def _negate_if_signed(bits: Int32) -> Int32:
    """From sign and magnitude to two's complement, and back."""
    return select_(bits < 0, Int32(SIGN) - bits, bits)


def entry_of(key: Int32, index: Int32) -> Int64:
    return Int64(key) << 32 | Int64(Uint32(index ^ -1))


def key_in(entry: Int64) -> Int32:
    return Int32(entry >> 32)


@cute.jit
def write_winner(call: Call, row: Row, rank: Int32, entry: Int64) -> None:
    key, index = key_in(entry) ^ call.flip, Int32(entry) ^ -1
    bits = _negate_if_signed(key)
    if rank >= row.length:
        bits, index = (call.flip ^ -1) & SIGN | INFINITY, Int32(-1)
    elif (key == 0) | (key > INFINITY):  # a zero's key has lost its sign, and a NaN's its payload
        bits = read_bits(call, row, index)
    offset = row.out + Int64(rank) * call.out_axis_stride
    at(Int32, call.values, offset)[0] = bits
    if call.wide_indices != 0:
        at(Int64, call.indices, offset)[0] = Int64(index)
    else:
        at(Int32, call.indices, offset)[0] = index
