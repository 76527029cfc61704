// The few best of the values that a team holds in its registers, found by sorting networks.
//
// No index travels with a value, so a compare-exchange is just a maximum and a minimum. NaN counts as the best value.
//
// Everything here rests on one way to merge two sorted lists and keep the better half. Take the higher of each slot and
// its mirror image in the other list. That gives the best of both as a bitonic sequence, one that falls and then rises,
// which log2(SLOTS) rounds of compare-exchanges sort:
//
//   one list              9 6 3 1
//   the other, mirrored   2 4 7 8
//   the higher            9 6 7 8   ->   9 8 7 6
#pragma once
#include "topklab/keys.cuh"
#include "topklab/vectors.cuh"
#include "topklab/warp.cuh"

namespace topklab {

// The SLOTS best of some values, best first. SLOTS is a power of two.
template <typename Format, int SLOTS>
struct TopList {
  using Bits = typename Format::Bits;
  // In a 16-bit format, the low and the high halves of the registers hold two lists, and one instruction serves both.
  static constexpr bool PAIRED = sizeof(Bits) == 2;
  u32 slots[SLOTS];

  // The best of one lane's items. The two lists of a 16-bit format are merged last, by swapping each register's halves.
  // From then on both halves hold the same list.
  template <int COUNT>
  static TOPKLAB_DEVICE TopList of(const Vector<Bits, COUNT>& items) {
    const TopList own = of_words<PAIRED ? COUNT / 2 : COUNT>(items.words);
    return PAIRED ? own.merged_with([&](int i) { return (own.slots[i] >> 16) | (own.slots[i] << 16); }) : own;
  }

  // The best of the lists of LANES neighbouring lanes. Every lane does all the work, and gets the whole result.
  template <int LANES>
  TOPKLAB_DEVICE TopList merged_over() const {
    TopList all = *this;
#pragma unroll
    for (int distance = 1; distance < LANES; distance *= 2)
      all = all.merged_with([&](int i) { return shuffle_xor(all.slots[i], distance); });
    return all;
  }

  // The same as merged_over<LANES>().slots[RANK], with fewer comparisons and more shuffles.
  //
  // In merged_over, both sides of a merge work out the same list. Here each side works out half of it. So every merge
  // spreads the list over twice the lanes, until a lane holds a single slot. Callers give only LANES and RANK. In the
  // recursion, the list so far is the best of MERGED lanes, and lies in SPREAD lanes as pieces of SLOTS slots.
  //
  // A lane cannot choose its registers by its lane number, so both sides must run the same code: each pairs the front
  // half of its own piece with the back half of its partner's. Merging lists a and b of four slots in lanes 0 and 1:
  //
  //   the bitonic sequence   max(a0, b3)   max(a1, b2)   max(a2, b1)   max(a3, b0)
  //   is held by             lane 0        lane 0        lane 1        lane 1
  //   in slot                0             1             1             0
  //
  // Lane 1 holds its piece backwards, and after more merges the pieces are no longer in the order of the lanes:
  //
  //   SPREAD   the lanes that hold pieces 0, 1, 2...
  //   2        0 1
  //   4        0 3 1 2
  //   8        0 6 3 5 1 7 2 4
  //
  // The lane is the Gray code of the piece's number with its bits reversed. For step = 1, 2, 4..., which stand for the
  // bits of that number from the highest down, the code uses three consequences:
  //
  //   - Flipping the bit leads to lane ^ (step | step / 2).
  //   - The bit is the parity of the lane's bits from `step` upwards.
  //   - Flipping all the bits, which gives the mirror image of a piece, leads to lane ^ (SPREAD / 2).
  template <int LANES, int RANK, int SPREAD = 1, int MERGED = 1>
  TOPKLAB_DEVICE u32 value_at_rank() const {
    if constexpr (MERGED == LANES) {
      constexpr int PIECE = RANK / SLOTS;
      u32 holder = 0;
#pragma unroll
      for (int step = 1; step < SPREAD; step *= 2)
        if (PIECE & (SPREAD / 2 / step)) holder ^= step | (step / 2);
      return broadcast<SPREAD>(slots[RANK % SLOTS], holder);
    } else {
      constexpr int NEW_SLOTS = SLOTS > 1 ? SLOTS / 2 : 1;
      constexpr int NEW_SPREAD = SPREAD * SLOTS / NEW_SLOTS;
      constexpr int TO_MIRROR_IMAGE = MERGED | (SPREAD / 2);  // the other list, and in it the mirrored piece
      TopList<Format, NEW_SLOTS> piece;
#pragma unroll
      for (int i = 0; i < NEW_SLOTS; ++i)
        piece.slots[i] = higher(slots[i], shuffle_xor(slots[SLOTS - 1 - i], TO_MIRROR_IMAGE));

      // Sort the bitonic sequence: first the rounds between lanes, longest distance first, then those within a lane.
#pragma unroll
      for (int step = 1; step < NEW_SPREAD; step *= 2) {
        const bool is_later_piece = __popc(threadIdx.x & (NEW_SPREAD - step)) % 2;
        const bool crosses_sides = step == SPREAD;  // the two sides hold their pieces in opposite directions
        const auto before = piece;
#pragma unroll
        for (int i = 0; i < NEW_SLOTS; ++i) {
          const u32 theirs = shuffle_xor(before.slots[crosses_sides ? NEW_SLOTS - 1 - i : i], step | (step / 2));
          piece.slots[i] = is_later_piece ? lower(before.slots[i], theirs) : higher(before.slots[i], theirs);
        }
      }
      piece.sort_bitonic();
      return piece.template value_at_rank<LANES, RANK, NEW_SPREAD, 2 * MERGED>();
    }
  }

  // Sort slots that hold a bitonic sequence.
  TOPKLAB_DEVICE void sort_bitonic() {
#pragma unroll
    for (int step = SLOTS / 2; step > 0; step /= 2)
#pragma unroll
      for (int i = 0; i < SLOTS; ++i)
        if (!(i & step)) compare_exchange(i, i + step);
  }

 private:
  static TOPKLAB_DEVICE u32 higher(u32 a, u32 b) {
    if constexpr (PAIRED) return pair_extreme<Format::IS_HALF, true>(a, b);
    else return bit_cast<u32>(Format::higher(Format::value(a), Format::value(b)));
  }
  static TOPKLAB_DEVICE u32 lower(u32 a, u32 b) {
    if constexpr (PAIRED) return pair_extreme<Format::IS_HALF, false>(a, b);
    else return bit_cast<u32>(Format::lower(Format::value(a), Format::value(b)));
  }
  TOPKLAB_DEVICE void compare_exchange(int first, int second) {
    const u32 high = higher(slots[first], slots[second]);
    slots[second] = lower(slots[first], slots[second]);
    slots[first] = high;
  }

  // The best of COUNT registers. As many as fit the slots are sorted. More are split near the middle, at a multiple of
  // SLOTS so that only the last list is short, and the two results are merged.
  template <int COUNT>
  static TOPKLAB_DEVICE TopList of_words(const u32* words) {
    if constexpr (COUNT > SLOTS) {
      constexpr int LISTS = (COUNT + SLOTS - 1) / SLOTS;
      constexpr int FRONT = LISTS / 2 * SLOTS;
      const TopList back = of_words<COUNT - FRONT>(words + FRONT);
      return of_words<FRONT>(words).merged_with([&](int i) { return back.slots[i]; });
    } else {
      const u32 padding = Format::bits(Format::LOWEST) * (PAIRED ? 0x10001u : 1u);  // -inf, in both halves of a pair
      TopList list;
#pragma unroll
      for (int i = 0; i < SLOTS; ++i) list.slots[i] = i < COUNT ? words[i] : padding;
      list.template sort<COUNT>();
      return list;
    }
  }

  // Sort the first COUNT slots with Batcher's odd-even merge sort. It takes 19 compare-exchanges for 8 slots, where a
  // bitonic sort takes 24. The recursion is the network's two loops, unrolled: sorted runs of RUN slots are merged in
  // pairs, by rounds that compare slots STEP apart. For four slots:
  //
  //   RUN 1, STEP 1:  0-1, 2-3        RUN 2, STEP 2:  0-2, 1-3        RUN 2, STEP 1:  1-2
  template <int COUNT, int RUN = 1, int STEP = 1>
  TOPKLAB_DEVICE void sort() {
    if constexpr (RUN < COUNT) {
#pragma unroll
      for (int i = 0; i + STEP < COUNT; ++i) {
        const bool in_same_merge = i / (2 * RUN) == (i + STEP) / (2 * RUN);
        // A merge's first round starts at its first slot. The later rounds leave out its first STEP slots.
        const bool starts_a_pair = bool(i & STEP) == (STEP < RUN);
        if (in_same_merge && starts_a_pair) compare_exchange(i, i + STEP);
      }
      if constexpr (STEP > 1) sort<COUNT, RUN, STEP / 2>();
      else sort<COUNT, 2 * RUN, 2 * RUN>();
    }
  }

  // The merge at the top of this file. other(i) is slot i of the other list.
  template <typename Other>
  TOPKLAB_DEVICE TopList merged_with(Other other) const {
    TopList both;
#pragma unroll
    for (int i = 0; i < SLOTS; ++i) both.slots[i] = higher(slots[i], other(SLOTS - 1 - i));
    both.sort_bitonic();
    return both;
  }
};

}  // namespace topklab
