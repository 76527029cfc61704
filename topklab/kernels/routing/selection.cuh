// The exact top k of elements that lie in the registers of a team, as bit masks. No index is ever moved: a network on
// bare values finds the k-th best, and comparing with it marks the winners. Only a tie at the cut costs more.
#pragma once
#include "topklab/cut.cuh"
#include "topklab/warp.cuh"

namespace topklab {

// The SLOTS best of some elements, best first. NaN is the best. In a 16-bit format each half of the registers holds a
// list of its own until the two are merged, so one instruction serves two elements.
template <typename Format, int SLOTS>
struct Leaders {
  using Bits = typename Format::Bits;
  static constexpr bool PAIRED = sizeof(Bits) == 2;
  u32 slots[SLOTS];

  // Over the elements of LANES neighbouring lanes, each of which gets the result.
  template <int LANES, int COUNT>
  static TOPKLAB_DEVICE Leaders among(const Vector<Bits, COUNT>& elements) {
    Leaders leaders = in_lane<PAIRED ? COUNT / 2 : COUNT>(elements.parts);
    if constexpr (PAIRED)
      leaders = leaders.merged([&](int i) { return leaders.slots[i] >> 16 | leaders.slots[i] << 16; });
#pragma unroll
    for (int distance = 1; distance < LANES; distance *= 2)
      leaders = leaders.merged([&](int i) { return shuffle_xor(leaders.slots[i], distance); });
    return leaders;
  }

  TOPKLAB_DEVICE Bits operator[](int rank) const { return slots[rank]; }

 private:
  static TOPKLAB_DEVICE u32 higher(u32 a, u32 b) {
    if constexpr (PAIRED) return pair_extreme<Format::IS_HALF, true>(a, b);
    else return bit_cast<u32>(Format::higher(Format::value(a), Format::value(b)));
  }
  static TOPKLAB_DEVICE u32 lower(u32 a, u32 b) {
    if constexpr (PAIRED) return pair_extreme<Format::IS_HALF, false>(a, b);
    else return bit_cast<u32>(Format::lower(Format::value(a), Format::value(b)));
  }
  TOPKLAB_DEVICE void order(int first, int second) {
    const u32 high = higher(slots[first], slots[second]);
    slots[second] = lower(slots[first], slots[second]), slots[first] = high;
  }

  template <int COUNT>
  static TOPKLAB_DEVICE Leaders in_lane(const u32* parts) {
    if constexpr (COUNT > SLOTS) {
      constexpr int FIRST = (COUNT + SLOTS - 1) / SLOTS / 2 * SLOTS;
      const Leaders rest = in_lane<COUNT - FIRST>(parts + FIRST);
      return in_lane<FIRST>(parts).merged([&](int i) { return rest.slots[i]; });
    } else {
      const u32 worst = Format::bits(Format::LOWEST) * (PAIRED ? 0x10001u : 1u);
      Leaders leaders;
#pragma unroll
      for (int i = 0; i < SLOTS; ++i) leaders.slots[i] = i < COUNT ? parts[i] : worst;
      leaders.template sort<COUNT>();
      return leaders;
    }
  }

  // Batcher's odd-even merge sort of the first COUNT slots: 19 exchanges for 8, where a bitonic sort takes 24.
  template <int COUNT, int RUN = 1, int STEP = 1>
  TOPKLAB_DEVICE void sort() {
    if constexpr (RUN < COUNT) {
#pragma unroll
      for (int i = 0; i + STEP < COUNT; ++i)
        if (i / (2 * RUN) == (i + STEP) / (2 * RUN) && bool(i & STEP) == (STEP < RUN)) order(i, i + STEP);
      if constexpr (STEP > 1) sort<COUNT, RUN, STEP / 2>();
      else sort<COUNT, 2 * RUN, 2 * RUN>();
    }
  }

  // The better of each slot and its mirror image in another list are the best of both, as a bitonic sequence.
  template <typename Other>
  TOPKLAB_DEVICE Leaders merged(Other other) const {
    Leaders both;
#pragma unroll
    for (int i = 0; i < SLOTS; ++i) both.slots[i] = higher(slots[i], other(SLOTS - 1 - i));
#pragma unroll
    for (int step = SLOTS / 2; step > 0; step /= 2)
#pragma unroll
      for (int i = 0; i < SLOTS; ++i)
        if (!(i & step)) both.order(i, i + step);
    return both;
  }
};

// A lane's share of the K winners. Each member holds COUNT neighbouring elements, and the earlier members come first.
template <typename Format, int TEAM, int COUNT, int K>
class Winners {
  using Ordering = Order<Format, true>;
  using Key = typename Format::Key;
  using Elements = Vector<typename Format::Bits, COUNT>;
  using QuickTest = Cut<Ordering>;
  static constexpr int SLOTS = K > 16 ? 32 : K > 8 ? 16 : K > 4 ? 8 : K > 2 ? 4 : K;
  static_assert(K <= SLOTS && COUNT <= 32);

 public:
  u32 mask;        // bit i is element i
  u32 through_me;  // how many this member and those before it hold

  TOPKLAB_DEVICE explicit Winners(const Elements& elements) {
    const Key cut = Ordering::key(Leaders<Format, SLOTS>::template among<TEAM>(elements)[K - 1]);
    mask = passing(QuickTest::from(cut), elements);
    through_me = running_sum<TEAM>(__popc(mask));
    if (!__any_sync(ALL_LANES, through_me > K)) return;
    drop_late_ties(elements, cut);
    through_me = running_sum<TEAM>(__popc(mask));
  }

 private:
  // The quick test's mask, with its bits in the order of the elements.
  static TOPKLAB_DEVICE u32 passing(QuickTest test, const Elements& elements) {
    u32 mask = test.passing(elements);
    if constexpr (QuickTest::PAIRED) {  // interleave the halves, by swapping ever smaller middle quarters
      static_assert(QuickTest::bit_of(1) == 16 && QuickTest::bit_of(2) == 1);
      const auto swap = [&](int by, u32 quarters) {
        const u32 differing = (mask ^ mask >> by) & quarters;
        mask ^= differing ^ differing << by;
      };
      swap(8, 0x0000ff00), swap(4, 0x00f000f0), swap(2, 0x0c0c0c0c), swap(1, 0x22222222);
    }
    return mask;
  }

  TOPKLAB_DEVICE void drop_late_ties(const Elements& elements, Key cut) {
    u32 above = passing(QuickTest::above(cut), elements);
    if (cut >= Ordering::BEST_NUMBER) {  // the quick test cannot tell +inf from NaN
      u32 nans = 0;
#pragma unroll
      for (int i = 0; i < COUNT; ++i) nans |= u32(Format::value(elements[i]) != Format::value(elements[i])) << i;
      if (cut == Format::HIGHEST) mask = nans, above = 0;
      else above = nans;
    }
    const u32 tied = mask & ~above;
    const u32 sums = running_sum<TEAM>(__popc(above) << 16 | __popc(tied));
    u32 late = tied;
#pragma unroll 1
    for (u32 taken = (broadcast<TEAM>(sums, TEAM - 1) >> 16) + u16(sums) - __popc(tied); taken < K && late; ++taken)
      late &= late - 1;
    mask ^= late;
  }
};

}  // namespace topklab
