// What the sieve's kernels share. launch.py defines the PLAN_ macros.
#pragma once
#include "topklab/layout.cuh"
#include "topklab/segment.cuh"

using namespace topklab;

constexpr bool STRIDED = PLAN_STRIDED, TRACED = PLAN_TRACED;
using Ordering = Order<PLAN_FORMAT, PLAN_LARGEST>;
using Bits = Ordering::Bits;
using Key = Ordering::Key;
using Value = Ordering::Value;
using Entry = PLAN_ENTRY;
using Codec = Entries<Entry, BITS<Bits>>;
using Index = Codec::Index;
using RowElements = Elements<Ordering, Codec, STRIDED>;

TOPKLAB_DEVICE RowElements elements_of(const Row<Bits>& row, const Layout& layout, Part part, Codec codec) {
  return {row.input + part.first * layout.axis_stride, layout.axis_stride, Index(part.first), Index(part.length),
          codec};
}

// Write a winner, or for entry 0 an empty slot. Only zeros and NaNs need their bits fetched again.
TOPKLAB_DEVICE void write_entry(const Tensors& tensors, const Layout& layout, const Row<Bits>& row, Codec codec,
                                i64 rank, Entry entry) {
  const Key key = codec.key(entry);
  const Index index = codec.index(entry);
  Bits bits = entry ? Ordering::bits(key) : Ordering::filler();
  if (entry && !Ordering::key_keeps_bits(key)) bits = row.input[index * layout.axis_stride];
  row.write(tensors, layout, rank, bits, entry ? i64(index) : -1);
}

// One per row and part, as tracing.py reads it.
struct TraceRecord {
  u64 key;
  i64 index;  // ALL_TIES if every tie passes; NO_KEY if there is no bound
  u64 survivors;

  static constexpr i64 ALL_TIES = -1, NO_KEY = -2;
  TOPKLAB_DEVICE void set_bound(Entry bound, Codec codec) {
    key = codec.key(bound), index = bound == NO_BOUND ? NO_KEY : i64(codec.index(bound));
  }
};
