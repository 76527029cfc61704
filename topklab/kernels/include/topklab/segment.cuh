// What the bound and the filter read: a stretch of a row, or a list of entries that an earlier kernel chose.
#pragma once
#include "topklab/keys.cuh"

namespace topklab {

// Elements `first` and up of a row. Positions count from `data`.
template <typename Order, typename Codec, bool STRIDED_>
struct Elements {
  using Bits = typename Order::Bits;
  using Entry = typename Codec::Entry;
  using Index = typename Codec::Index;
  using Key = typename Order::Key;
  using Cut = typename Order::Value;
  static constexpr bool STRIDED = STRIDED_;

  const Bits* data;
  i64 stride;
  Index first, length;
  Codec codec;

  TOPKLAB_DEVICE i64 offset(u64 positions) const { return STRIDED ? positions * stride : positions; }
  TOPKLAB_DEVICE const Bits* address(Index position) const { return data + offset(position); }
  static TOPKLAB_DEVICE Key key(Bits bits) { return Order::key(bits); }
  TOPKLAB_DEVICE Entry entry(Key key, Index position) const { return codec.make(key, first + position); }

  // An element that ties with the bound reaches it only before this position, so ties past it cost nothing.
  TOPKLAB_DEVICE Index ties_end(Entry bound) const {
    const Index index = codec.index(bound);
    return index < first ? 0 : lesser(index - first, length) + 1;
  }
  static TOPKLAB_DEVICE Cut cut_with_ties(Entry bound) { return Order::cut(Codec::key(bound)); }
  static TOPKLAB_DEVICE Cut cut_without_ties(Entry bound) { return Order::cut_above(Codec::key(bound)); }
  static TOPKLAB_DEVICE bool may_reach(Bits bits, Cut cut) { return Order::may_reach(Order::value(bits), cut); }
};

// Entries carry their own indices and never tie. Empty slots, which hold 0, reach no bound.
template <typename Entry_>
struct Candidates {
  using Entry = Entry_;
  using Bits = Entry;
  using Key = Entry;
  using Cut = Entry;
  using Index = u32;
  static constexpr bool STRIDED = false;

  const Entry* data;
  Index length;

  static TOPKLAB_DEVICE i64 offset(u64 positions) { return positions; }
  TOPKLAB_DEVICE const Entry* address(Index position) const { return data + position; }
  static TOPKLAB_DEVICE Key key(Entry entry) { return entry; }
  static TOPKLAB_DEVICE Entry entry(Entry entry, Index) { return entry; }
  static TOPKLAB_DEVICE Index ties_end(Entry) { return 0; }
  static TOPKLAB_DEVICE Cut cut_with_ties(Entry bound) { return bound; }
  static TOPKLAB_DEVICE Cut cut_without_ties(Entry bound) { return bound; }
  static TOPKLAB_DEVICE bool may_reach(Entry entry, Cut cut) { return entry >= cut; }
};

// The bound that every element reaches.
constexpr u32 NO_BOUND = 1;

// Part number `part` of `parts` of a row. Parts start on multiples of 128 elements, which keeps the row's alignment.
struct Part {
  i64 first, length;

  TOPKLAB_DEVICE Part(i64 row_length, u32 part, u32 parts) : first(0), length(row_length) {
    if (parts == 1) return;
    const i64 size = (u32((row_length + 127) / 128) + parts - 1) / parts * 128ll;
    first = lesser(part * size, row_length), length = lesser(size, row_length - first);
  }
};

}  // namespace topklab
