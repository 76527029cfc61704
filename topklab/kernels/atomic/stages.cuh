// What the slots hold. The twin of stages.py.
//
// A stage's entry() is what an element puts into the slots. Its bound_key() turns a bound on entries into one on keys,
// for the quick test: no key below bound_key(bound) has an entry above `bound`.
#pragma once
#include "slots.cuh"

namespace topklab {

// An index goes into an entry inverted, so that of two tied elements the earlier has the greater entry.
template <int INDEX_BITS_>
struct WithIndex {
  static constexpr int INDEX_BITS = INDEX_BITS_;
  static constexpr u64 INDEX_MASK = (1ull << INDEX_BITS) - 1;
  static TOPKLAB_DEVICE u64 pack(u64 high, i64 index) { return (high << INDEX_BITS) | (INDEX_MASK - index); }
  static TOPKLAB_DEVICE i64 index(u64 entry) { return ~entry & INDEX_MASK; }
};

// A 32-bit key and its index fit one atomic word, so one pass does it.
struct packed : WithIndex<32> {
  TOPKLAB_DEVICE packed(const u64*, int) {}
  TOPKLAB_DEVICE u64 entry(u64 key, i64 index) const { return pack(key, index); }
  TOPKLAB_DEVICE u64 bound_key(u64 bound) const { return bound >> INDEX_BITS; }
};

// Otherwise a first pass finds the k winning keys. The lowest key equals EMPTY, and so needs no inserting.
struct keys {
  TOPKLAB_DEVICE keys(const u64*, int) {}
  TOPKLAB_DEVICE u64 entry(u64 key, i64) const { return key; }
  TOPKLAB_DEVICE u64 bound_key(u64 bound) const { return bound; }
};

// The second pass replaces a key by the number of winning keys that it reaches, which leaves room for the index.
struct ranks : WithIndex<48> {
  const u64* winners;  // greatest first
  int k;
  TOPKLAB_DEVICE ranks(const u64* winners, int k) : winners(winners), k(k) {}
  TOPKLAB_DEVICE u64 entry(u64 key, i64 index) const {
    int beaten_by = 0;  // a binary search for the number of winning keys above this one
    for (int end = k; beaten_by < end;) {
      const int middle = (beaten_by + end) / 2;
      if (winners[middle] > key) beaten_by = middle + 1;
      else end = middle;
    }
    return beaten_by < k ? pack(k - beaten_by, index) : EMPTY;
  }
  TOPKLAB_DEVICE u64 bound_key(u64) const { return winners[k - 1]; }
};

template <typename A, typename B>
constexpr bool SAME = false;
template <typename A>
constexpr bool SAME<A, A> = true;

}  // namespace topklab
