// The few best of the elements that a team holds in its registers, by sorting networks on bare values.
#pragma once
#include "topklab/keys.cuh"
#include "topklab/vectors.cuh"
#include "topklab/warp.cuh"

namespace topklab {

// The SLOTS best of some elements, best first. NaN is the best. In a 16-bit format each half of the registers holds a
// list of its own until the two are merged, so one instruction serves two elements.
template <typename Format, int SLOTS>
struct Leaders {
  using Bits = typename Format::Bits;
  static constexpr bool PAIRED = sizeof(Bits) == 2;
  u32 slots[SLOTS];

  template <int COUNT>
  static TOPKLAB_DEVICE Leaders of(const Vector<Bits, COUNT>& elements) {
    const Leaders own = in_lane<PAIRED ? COUNT / 2 : COUNT>(elements.words);
    return PAIRED ? own.merged([&](int i) { return own.slots[i] >> 16 | own.slots[i] << 16; }) : own;
  }

  // Merged with those of the other LANES neighbouring lanes. Each of them does all the work, and gets the result.
  template <int LANES>
  TOPKLAB_DEVICE Leaders among() const {
    Leaders all = *this;
#pragma unroll
    for (int distance = 1; distance < LANES; distance *= 2)
      all = all.merged([&](int i) { return shuffle_xor(all.slots[i], distance); });
    return all;
  }

  // among<LANES>().slots[RANK], with fewer comparisons and more shuffles: each merge spreads its list over both
  // sides' lanes, until a lane holds one slot. So far a list lies in SPREAD lanes, and stands for MERGED of them.
  //
  // Each side keeps the half that starts at its own best, so that both run the same code. The order of the lanes is
  // then a Gray code: lane 0 comes first, and a lane's `step | step / 2` partner differs in one bit of the position.
  template <int LANES, int RANK, int SPREAD = 1, int MERGED = 1>
  TOPKLAB_DEVICE u32 ranked_among() const {
    if constexpr (MERGED == LANES) {
      u32 holder = 0;
#pragma unroll
      for (int step = 1; step < SPREAD; step *= 2)
        if (RANK / SLOTS & SPREAD / 2 / step) holder ^= step | step / 2;
      return broadcast<SPREAD>(slots[RANK % SLOTS], holder);
    } else {
      constexpr int HELD = SLOTS > 1 ? SLOTS / 2 : 1, WIDER = SPREAD * SLOTS / HELD;
      Leaders<Format, HELD> part;
#pragma unroll
      for (int i = 0; i < HELD; ++i)
        part.slots[i] = higher(slots[i], shuffle_xor(slots[SLOTS - 1 - i], MERGED | SPREAD / 2));
#pragma unroll
      for (int step = 1; step < WIDER; step *= 2) {
        const bool comes_later = __popc(threadIdx.x & (WIDER - step)) % 2;
        const auto before = part;
#pragma unroll
        for (int i = 0; i < HELD; ++i) {
          const u32 theirs = shuffle_xor(before.slots[step == SPREAD ? HELD - 1 - i : i], step | step / 2);
          part.slots[i] = comes_later ? lower(before.slots[i], theirs) : higher(before.slots[i], theirs);
        }
      }
      part.sort_bitonic();
      return part.template ranked_among<LANES, RANK, WIDER, 2 * MERGED>();
    }
  }

  TOPKLAB_DEVICE void sort_bitonic() {
#pragma unroll
    for (int step = SLOTS / 2; step > 0; step /= 2)
#pragma unroll
      for (int i = 0; i < SLOTS; ++i)
        if (!(i & step)) order(i, i + step);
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
    both.sort_bitonic();
    return both;
  }
};

}  // namespace topklab
