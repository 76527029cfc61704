// What the bound and the filter read: a stretch of a row, or a list of entries that an earlier step chose.
#pragma once
#include "topklab/cut.cuh"

namespace topklab {

// Elements `first` and up of a row. Positions count from `data`.
template <typename Order, typename Codec, bool STRIDED_>
struct Elements {
  using Bits = typename Order::Bits;
  using Entry = typename Codec::Entry;
  using Index = typename Codec::Index;
  using Key = typename Order::Key;
  using Cut = topklab::Cut<Order>;
  static constexpr bool STRIDED = STRIDED_;

  const Bits* data;
  i64 stride;
  Index first, length;
  Codec codec;

  TOPKLAB_DEVICE i64 offset(u64 positions) const { return STRIDED ? positions * stride : positions; }
  TOPKLAB_DEVICE const Bits* address(Index position) const { return data + offset(position); }
  TOPKLAB_DEVICE Elements slice(Index from, Index size) const {
    return {address(from), stride, first + from, size, codec};
  }
  static TOPKLAB_DEVICE Key key(Bits bits) { return Order::key(bits); }
  static TOPKLAB_DEVICE Bits worst() { return Order::bits(Order::WORST); }
  TOPKLAB_DEVICE Entry entry(Key key, Index position) const { return codec.pack(key, first + position); }

  // An element that ties with the bound reaches it only before this position, so ties past it cost nothing.
  TOPKLAB_DEVICE Index ties_end(Entry bound) const {
    const Index index = codec.index(bound);
    return index < first ? 0 : min_of(index - first, length) + 1;
  }
  static TOPKLAB_DEVICE Cut cut_with_ties(Entry bound) { return Cut::from(Codec::key(bound)); }
  static TOPKLAB_DEVICE Cut cut_without_ties(Entry bound) { return Cut::above(Codec::key(bound)); }
};

// Entries carry their own indices and never tie. Empty slots, which hold 0, reach no bound.
template <typename Entry_>
struct Candidates {
  using Entry = Entry_;
  using Bits = Entry;
  using Key = Entry;
  using Index = u32;
  static constexpr bool STRIDED = false;

  struct Cut {
    Entry bound;

    static TOPKLAB_DEVICE u32 element_of(u32 bit) { return bit; }
    template <int COUNT>
    TOPKLAB_DEVICE u32 passing(const Vector<Entry, COUNT>& vector) const {
      return u32(vector[0] >= bound) | u32(vector[COUNT - 1] >= bound) << (COUNT - 1);  // COUNT is 1 or 2
    }
    template <int COUNT>
    TOPKLAB_DEVICE bool any_passes(const Vector<Entry, COUNT>& vector) const {
      return passing(vector);
    }
  };

  const Entry* data;
  Index length;

  static TOPKLAB_DEVICE i64 offset(u64 positions) { return positions; }
  TOPKLAB_DEVICE const Entry* address(Index position) const { return data + position; }
  TOPKLAB_DEVICE Candidates slice(Index from, Index size) const { return {data + from, size}; }
  static TOPKLAB_DEVICE Key key(Entry entry) { return entry; }
  static TOPKLAB_DEVICE Entry worst() { return 0; }
  static TOPKLAB_DEVICE Entry entry(Entry entry, Index) { return entry; }
  static TOPKLAB_DEVICE Index ties_end(Entry) { return 0; }
  static TOPKLAB_DEVICE Cut cut_with_ties(Entry bound) { return {bound}; }
  static TOPKLAB_DEVICE Cut cut_without_ties(Entry bound) { return {bound}; }
};

// The bound that every element reaches.
constexpr u32 NO_BOUND = 1;

template <typename Index>
struct Span {
  Index from, size;
};

// Part number `part` of `parts` of a length. Parts start on multiples of 128, which keeps a segment's alignment.
template <typename Index>
TOPKLAB_DEVICE Span<Index> part_within(Index length, u32 part, u32 parts) {
  const Index size = Index((u32((length + 127) / 128) + parts - 1) / parts) * 128, from = min_of(part * size, length);
  return {from, min_of(size, length - from)};
}

template <typename Segment>
TOPKLAB_DEVICE Segment part_of(const Segment& segment, u32 part, u32 parts) {
  if (parts == 1) return segment;
  const auto [from, size] = part_within(segment.length, part, parts);
  return segment.slice(from, size);
}

// The entries at `first`, `first` + STEP and so on; 0 past the end.
template <int STEP, typename Segment, int EACH>
TOPKLAB_DEVICE void load_entries(const Segment& segment, u32 first, typename Segment::Entry (&entries)[EACH]) {
  const auto* const at = segment.address(first);
  const auto load_first = [&](int count) {
    typename Segment::Bits loaded[EACH];
#pragma unroll
    for (int j = 0; j < EACH; ++j) loaded[j] = j * STEP < count ? at[segment.offset(j * STEP)] : 0;
#pragma unroll
    for (int j = 0; j < EACH; ++j)
      entries[j] = j * STEP < count ? segment.entry(segment.key(loaded[j]), first + j * STEP) : 0;
  };
  const int left = u32(segment.length) - first;
  if (left >= EACH * STEP) load_first(EACH * STEP);  // the common case compiles without the tests
  else load_first(left);
}

// Call `take` with the entries of a segment of at most 2^30, EACH per thread of the block at a time. Slower than a
// Filter, but it shows every entry, and the block's threads stay in step.
template <int THREADS, int EACH, typename Segment, typename Take>
TOPKLAB_DEVICE void for_entries(const Segment& segment, Take take) {
  for (u32 first = 0; first < segment.length; first += THREADS * EACH) {
    typename Segment::Entry entries[EACH];
    load_entries<THREADS>(segment, first + threadIdx.x, entries);
    take(entries);
  }
}

}  // namespace topklab
