// A thread's sorted slots, and the branch-free networks that keep them sorted.
#pragma once
#include "topklab/warp.cuh"

namespace topklab {

// What a slot holds. A greater entry is better, and 0 is empty.
using Entry = Conditional<ACCUMULATOR_BITS == 32, u32, Conditional<ACCUMULATOR_BITS == 64, u64, u128>>;

// The top three words of a 128-bit entry: a 64-bit key and a 32-bit position. With all four words, 300 slots would take
// more than 4 KiB of a thread's local memory.
struct ThreeWords {
  u32 high, middle, low;

  ThreeWords() = default;
  TOPKLAB_DEVICE ThreeWords(u128 entry) : high(entry >> 96), middle(entry >> 64), low(entry >> 32) {}
  TOPKLAB_DEVICE operator u128() const { return u128(high) << 96 | u128(middle) << 64 | u128(low) << 32; }
};

// Unrolled, every slot has a constant index and so is a register. Rolled, the slots lie in local memory.
constexpr int UNROLLING = UNROLLED ? SLOTS : 1;
// A rolled insertion takes eight slots a turn, so that their loads overlap.
constexpr int INSERT_UNROLLING = UNROLLED ? SLOTS : 8;

// The number of slots that the networks run over.
TOPKLAB_DEVICE int depth_for(int k) { return UNROLLED ? SLOTS : k; }

// The best entries seen so far, best first.
struct Slots {
  Conditional<ACCUMULATOR_BITS == 96, ThreeWords, Entry> cells[SLOTS];

  TOPKLAB_DEVICE Entry operator[](int i) const { return cells[i]; }

  TOPKLAB_DEVICE void clear(int depth) {
#pragma unroll UNROLLING
    for (int i = 0; i < depth; ++i) cells[i] = Entry(0);
  }

  // Each slot keeps the better of itself and the carried entry, and hands on the other.
  TOPKLAB_DEVICE void insert(Entry carried, int depth) {
#pragma unroll INSERT_UNROLLING
    for (int i = 0; i < depth; ++i) {
      Entry kept = cells[i];
      compare_exchange(kept, carried);
      cells[i] = kept;
    }
  }

  // The first half of a merge with the sorted list other(0), other(1), ... Each slot keeps the better of itself and its
  // mirror image in that list. This leaves the best of both lists as a bitonic sequence, which falls and then rises.
  //
  // A slot and its mirror image are both fetched before either is written. Otherwise, where two lanes take from each
  // other by shuffles, one would read a slot that the other has already changed.
  template <typename Other>
  TOPKLAB_DEVICE void take_best(Other other, int depth) {
#pragma unroll UNROLLING
    for (int i = 0; i < (depth + 1) / 2; ++i) {
      const int mirror = depth - 1 - i;
      const Entry for_front = other(mirror);
      const Entry for_back = i == mirror ? for_front : other(i);
      cells[i] = max_of<Entry>(cells[i], for_front);
      cells[mirror] = max_of<Entry>(cells[mirror], for_back);
    }
  }

  // The second half of a merge, which sorts the bitonic sequence. It counts from the last slot, as if unbeatable
  // entries stood before the first, so the depth need not be a power of two.
  template <int DISTANCE = 1>
  TOPKLAB_DEVICE void restore_order(int depth) {
    if constexpr (2 * DISTANCE < SLOTS) restore_order<2 * DISTANCE>(depth);  // the longest distance goes first
#pragma unroll UNROLLING
    for (int back = 0; back < depth - DISTANCE; ++back)
      if (!(back & DISTANCE)) order(depth - 1 - back - DISTANCE, depth - 1 - back);
  }

  template <typename Other>
  TOPKLAB_DEVICE void merge(Other other, int depth) {
    take_best(other, depth);
    restore_order(depth);
  }

 private:
  TOPKLAB_DEVICE void order(int front, int back) {
    Entry first = cells[front];
    Entry second = cells[back];
    compare_exchange(first, second);
    cells[front] = first;
    cells[back] = second;
  }
};

}  // namespace topklab
