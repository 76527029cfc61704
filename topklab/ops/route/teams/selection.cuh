// The exact top k of the items in a team's registers, as a bit mask in each lane.
//
// No index is ever moved. A network on bare values finds the threshold, which is the k-th best value, and comparing
// with it marks the winners where they are. More work is needed only if items that tie with it make more than k.
#pragma once
#include "instructions.cuh"
#include "top_list.cuh"

namespace topklab {

enum class Side { BELOW, ABOVE };

// Return the mask of the items that are not strictly on SIDE of the threshold. So BELOW gives the items >= the
// threshold, and ABOVE those <= it. An item's bit is also set if the item or the threshold is NaN.
//
// Compares run at half the rate of arithmetic, so this subtracts and collects the sign bits. For BELOW, the difference
// is item - threshold, and for ABOVE it is threshold - item. Two cases need care:
//
//   - A NaN difference has its sign bit clear, so it counts as neither side. That is also right for inf - inf, a tie.
//   - Equal numbers give +0, except that (-0) + (-0) is -0, which would put -0 below a threshold of +0. So the
//     threshold's term has +0 added first. That turns a zero of either sign into +0, and changes no other number.
template <typename Format, Side SIDE, int COUNT>
TOPKLAB_DEVICE u32 mask_not_on(const Vector<typename Format::Bits, COUNT>& items, u32 threshold) {
  constexpr bool ABOVE = SIDE == Side::ABOVE;
  constexpr u32 ALL_ITEMS = ~0u >> (32 - COUNT);
  if constexpr (sizeof(typename Format::Bits) == 2) {
    // The pairs are added by a fused multiply-add, whose factor of 1 or -1 gives each term its sign.
    constexpr u32 ONES = Format::IS_HALF ? 0x3c003c00 : 0x3f803f80;
    constexpr u32 MINUS_ONES = ONES | 0x80008000;
    const u32 threshold_term = pair_fma<Format::IS_HALF>(threshold, ABOVE ? ONES : MINUS_ONES, 0);
    const auto differences = [&](int i) {  // of items i and i + 1
      return i < COUNT ? pair_fma<Format::IS_HALF>(items.words[i / 2], ABOVE ? MINUS_ONES : ONES, threshold_term) : 0;
    };
    // The mask starts full, and each negative difference subtracts its own bit. The bits' values must fit a byte, so
    // this takes eight items a turn: 1, 2, 4 and 8 for the first four, and 16 to 128 for the others.
    u32 mask = ALL_ITEMS;
#pragma unroll
    for (int i = 0; i < COUNT; i += 8) {
      const u32 of_four = subtract_for_signs(differences(i), differences(i + 2), 0x08040201, 0);
      const u32 of_eight = subtract_for_signs(differences(i + 4), differences(i + 6), 0x80402010, of_four);
      mask += of_eight << i;
    }
    return mask;
  } else {
    const float threshold_term = 0.f + (ABOVE ? Format::value(threshold) : -Format::value(threshold));
    // A funnel shift pushes a sign bit in at the bottom. The last item goes first, so that item i ends up at bit i.
    u32 signs = 0;
#pragma unroll
    for (int i = COUNT - 1; i >= 0; --i) {
      const float item = Format::value(items[i]);
      const u32 difference = bits_of_sum(ABOVE ? -item : item, threshold_term);
      signs = __funnelshift_l(difference, signs, 1);
    }
    return signs ^ ALL_ITEMS;
  }
}

// One member's share of the K winners. Each member holds COUNT neighbouring items, and earlier members earlier items.
template <typename Format, int TEAM, int COUNT, int K>
struct Winners {
  using Bits = typename Format::Bits;
  static constexpr int SLOTS = K > 16 ? 32 : K > 8 ? 16 : K > 4 ? 8 : K > 2 ? 4 : K;  // K, up to a power of two
  static constexpr int MIN_SLOTS_TO_SPREAD = 8;  // from here on, value_at_rank is the faster merge on an H100
  static_assert(K <= SLOTS && COUNT <= 32);

  u32 mask;             // bit i says that item i wins
  u32 inclusive_count;  // the winners in this member and those before it

  TOPKLAB_DEVICE explicit Winners(const Vector<Bits, COUNT>& items) {
    const auto own_best = TopList<Format, SLOTS>::of(items);
    u32 threshold;
    if constexpr (SLOTS >= MIN_SLOTS_TO_SPREAD) threshold = own_best.template value_at_rank<TEAM, K - 1>();
    else threshold = own_best.template merged_over<TEAM>().slots[K - 1];
    mask = mask_not_on<Format, Side::BELOW>(items, threshold);

    // If no team of the warp has marked more than K, the masks are final. That is the usual case in float32. Among
    // 16-bit logits nearly every other warp has a tie at a threshold, so those formats skip this test and always
    // resolve ties.
    if constexpr (sizeof(Bits) == 4) {
      inclusive_count = inclusive_scan<TEAM>(__popc(mask));
      if (!__any_sync(ALL_LANES, inclusive_count > K)) return;
    }

    // So far a NaN looks like a tie with everything. In truth it is above any number, and ties only with other NaNs.
    // A lane that holds a NaN has it in its first slot, so most lanes skip the search.
    u32 above = mask & ~mask_not_on<Format, Side::ABOVE>(items, threshold);
    if (is_nan(own_best.slots[0]) || is_nan(threshold)) {
      u32 nans = 0;
#pragma unroll
      for (int i = 0; i < COUNT; ++i) nans |= u32(is_nan(items[i])) << i;
      if (is_nan(threshold)) mask = nans;
      else above |= nans;
    }
    keep_early_ties(above);
  }

 private:
  static TOPKLAB_DEVICE bool is_nan(Bits bits) { return Format::value(bits) != Format::value(bits); }

  // Every item above the threshold wins. The slots that are left go to the earliest ties, as in a stable sort, and the
  // later ties are taken out of the mask. With K = 4 and a threshold of 5, two items are above and two slots are left:
  //
  //   member             0        1        2
  //   items              9 5 2    5 7 5    1 5 3
  //   ties before it     0        1        3
  //   inclusive_kept     1        2        2
  //   winners            9 5 .    5 7 .    . . .
  //   inclusive_count    2        4        4
  TOPKLAB_DEVICE void keep_early_ties(u32 above) {
    u32 ties = mask & ~above;
    // One scan sums both counts: the items above the threshold in the upper half of a word, and the ties in the lower.
    const u32 counts = (__popc(above) << 16) | __popc(ties);
    const u32 sums = inclusive_scan<TEAM>(counts);
    const u32 slots_left = K - (broadcast<TEAM>(sums, TEAM - 1) >> 16);
    const u32 inclusive_kept = min_of(sums & 0xffff, slots_left);
    inclusive_count = (sums >> 16) + inclusive_kept;

    // Clear the lowest bit once for each tie that this member keeps. The bits that remain are the ties that lose.
    const u32 ties_before = (sums - counts) & 0xffff;
#pragma unroll 1
    for (u32 tie = ties_before; tie < inclusive_kept; ++tie) ties &= ties - 1;
    mask ^= ties;
  }
};

}  // namespace topklab
