// What the sieve's kernels share. stages.py defines the PLAN_ macros.
#pragma once
#include "topklab/layout.cuh"
#include "topklab/segment.cuh"

using namespace topklab;

constexpr bool STRIDED = PLAN_STRIDED, TRACED = PLAN_TRACED;
constexpr bool PLAIN = PLAN_PLAIN;  // rows are flat, of full length and of unit stride
using Ordering = Order<PLAN_FORMAT, PLAN_LARGEST>;
using Bits = Ordering::Bits;
using Key = Ordering::Key;
using Entry = PLAN_ENTRY;
using Codec = EntryCodec<Entry, BITS<Bits>>;
using Index = Codec::Index;
using InputRow = Row<Bits, PLAIN, !PLAIN>;
using RowElements = Elements<Ordering, Codec, STRIDED>;

TOPKLAB_DEVICE RowElements elements_of(const InputRow& row, const Layout& layout, Codec codec) {
  return {row.input, layout.axis_stride, 0, Index(row.length), codec};
}

// Writes a row's winners.
class Output {
  const RowElements row;
  Bits* const values;
  u32* const indices;  // int64 ones take two words
  const bool wide;
  const Conditional<PLAIN, u32, i64> stride;

 public:
  TOPKLAB_DEVICE Output(const Tensors& tensors, const Layout& layout, const InputRow& row, Codec codec)
      : row(elements_of(row, layout, codec)),
        values((Bits*)tensors.values + row.out),
        indices((u32*)tensors.indices + (row.out << layout.wide_indices)),
        wide(layout.wide_indices),
        stride(PLAIN ? 1 : layout.out_axis_stride) {}

  // Entry 0, which only a ragged row has, makes an empty slot. Zeros and NaNs need their bits fetched again.
  TOPKLAB_DEVICE void write(Index rank, Entry entry) const {
    const bool real = PLAIN || entry;
    const Key key = Codec::key(entry);
    const i64 index = real ? i64(row.codec.index(entry)) : -1;
    Bits bits = real ? Ordering::bits(key) : Ordering::filler();
    if (real && !Ordering::key_is_lossless(key)) bits = *row.address(index);
    values[rank * stride] = bits;
    if (wide) ((i64*)indices)[rank * stride] = index;
    else indices[rank * stride] = index;
  }
};

// Where a part leaves its candidate of a given rank. A sample would often guess wrong if it met equally good ones in
// runs, or in the same slot of every part. The factor is a prime above every k, so no two ranks share a slot.
TOPKLAB_DEVICE u32 candidate_slot(u32 rank, u32 part, u32 k) { return (rank + part * part % 8191) * 40507 % k; }

// One per row and part, as tracing.py reads it.
struct TraceRecord {
  u64 key;
  i64 index;  // ALL_TIES if every tie passes; NO_KEY if there is no bound
  u64 survivors;

  static constexpr i64 ALL_TIES = -1, NO_KEY = -2;
  static TOPKLAB_DEVICE TraceRecord of(Entry bound, Codec codec, u64 survivors) {
    return {codec.key(bound), bound == NO_BOUND ? NO_KEY : i64(codec.index(bound)), survivors};
  }
};
