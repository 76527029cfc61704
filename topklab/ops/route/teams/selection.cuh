// The exact top k of elements that lie in the registers of a team, as bit masks. No index is ever moved: a network on
// bare values finds the k-th best, and comparing with it marks the winners. Only a tie at the cut costs more.
#pragma once
#include "instructions.cuh"
#include "leaders.cuh"

namespace topklab {

// Bit i says that element i is not below the cut, or with FLIPPED not above it. It is set if either is NaN.
//
// Compares run at half the rate of arithmetic, so the signs of differences are collected. A zero cut stands as +0 in
// them, so that either zero gives +0.
template <typename Format, bool FLIPPED, int COUNT>
TOPKLAB_DEVICE u32 not_beyond(const Vector<typename Format::Bits, COUNT>& elements, u32 cut) {
  constexpr u32 ALL = ~0u >> (32 - COUNT);
  if constexpr (sizeof(typename Format::Bits) == 2) {
    constexpr u32 ONES = Format::IS_HALF ? 0x3c003c00 : 0x3f803f80, MINUS_ONES = ONES | 0x80008000;
    const u32 operand = pair_fma<Format::IS_HALF>(cut, FLIPPED ? ONES : MINUS_ONES, 0);
    const auto margins = [&](int i) {
      return i < COUNT ? pair_fma<Format::IS_HALF>(elements.words[i / 2], FLIPPED ? MINUS_ONES : ONES, operand) : 0;
    };
    u32 mask = ALL;
#pragma unroll
    for (int i = 0; i < COUNT; i += 8) {
      const u32 four = subtract_for_signs(margins(i), margins(i + 2), 0x08040201, 0);
      mask += subtract_for_signs(margins(i + 4), margins(i + 6), 0x80402010, four) << i;
    }
    return mask;
  } else {
    const float operand = 0.f + (FLIPPED ? Format::value(cut) : -Format::value(cut));
    u32 beyond = 0;
#pragma unroll
    for (int i = COUNT - 1; i >= 0; --i) {
      const float element = Format::value(elements[i]);
      beyond = __funnelshift_l(bits_of_sum(FLIPPED ? -element : element, operand), beyond, 1);
    }
    return beyond ^ ALL;
  }
}

// A lane's share of the K winners. Each member holds COUNT neighbouring elements, and the earlier members come first.
template <typename Format, int TEAM, int COUNT, int K>
struct Winners {
  using Bits = typename Format::Bits;
  static constexpr int SLOTS = K > 16 ? 32 : K > 8 ? 16 : K > 4 ? 8 : K > 2 ? 4 : K;
  static_assert(K <= SLOTS && COUNT <= 32);

  u32 mask;        // bit i is element i
  u32 through_me;  // how many this member and those before it hold

  TOPKLAB_DEVICE explicit Winners(const Vector<Bits, COUNT>& elements) {
    const auto own = Leaders<Format, SLOTS>::of(elements);
    u32 cut;  // on an H100, spreading the lists pays from 8 slots on
    if constexpr (SLOTS >= 8) cut = own.template ranked_among<TEAM, K - 1>();
    else cut = own.template among<TEAM>().slots[K - 1];
    mask = not_beyond<Format, false>(elements, cut);
    if constexpr (sizeof(Bits) == 4) {  // among 16-bit logits, nearly every other warp has a tie at a cut
      through_me = inclusive_scan<TEAM>(__popc(mask));
      if (!__any_sync(ALL_LANES, through_me > K)) return;
    }
    u32 above = mask & ~not_beyond<Format, true>(elements, cut);
    if (is_nan(own.slots[0]) || is_nan(cut)) {
      u32 nans = 0;
#pragma unroll
      for (int i = 0; i < COUNT; ++i) nans |= u32(is_nan(elements[i])) << i;
      if (is_nan(cut)) mask = nans;
      else above |= nans;
    }
    keep_early_ties(above);
  }

 private:
  static TOPKLAB_DEVICE bool is_nan(Bits bits) { return Format::value(bits) != Format::value(bits); }

  TOPKLAB_DEVICE void keep_early_ties(u32 above) {
    u32 late = mask & ~above;
    const u32 own = __popc(above) << 16 | __popc(late), sums = inclusive_scan<TEAM>(own);  // two counts in one word
    const u32 room = K - (broadcast<TEAM>(sums, TEAM - 1) >> 16), kept = min_of(sums & 0xffff, room);
    through_me = (sums >> 16) + kept;
#pragma unroll 1
    for (u32 tie = (sums - own) & 0xffff; tie < kept; ++tie) late &= late - 1;
    mask ^= late;
  }
};

}  // namespace topklab
