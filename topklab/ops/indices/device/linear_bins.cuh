// Bins of equal width over the range that a small sample of the window suggests.
//
// The leading bits of a float would make poor bins: they spend most of their values on exponents that the scores do not
// have, and leave a few percent of a normal row in the cut's bin. These bins leave at most 0.3%.
//
// The sample affects only the speed. Whatever range it gives, a better score never gets a later bin than a worse one,
// and equal scores get the same bin. Scores outside the range go to the first or the last bin, and a NaN to the first.
#pragma once
#include "histogram.cuh"

// Each warp takes the same sample, and so finds the same range without a barrier.
class RangeSample {
  static constexpr int RUNS = 4;  // of 32 neighbours, in the middle of each quarter of the window
  Bits loaded[RUNS];

 public:
  struct Range {
    float low;
    float high;
  };

  // Scores of this magnitude or more are taken for masks, such as -1e9 or -inf, and do not widen the range.
  static constexpr float MASK_MAGNITUDE = 0x1p28f;

  // This starts the loads, so that the caller can start others before it waits for them in `range`.
  TOPKLAB_DEVICE explicit RangeSample(const RowSegment& window) {
#pragma unroll
    for (u32 run = 0; run < RUNS; ++run) {
      const u32 position = window.length * (2 * run + 1) / (2 * RUNS) + lane_id();
      loaded[run] = load_global(window.address(min_of(position, window.length - 1)));
    }
  }

  TOPKLAB_DEVICE Range range() const {
    float low = MASK_MAGNITUDE;
    float high = -MASK_MAGNITUDE;
#pragma unroll
    for (const Bits bits : loaded) {
      const float score = Ordering::value(bits);
      if (fabsf(score) < MASK_MAGNITUDE) {
        low = fminf(low, score);
        high = fmaxf(high, score);
      }
    }
    const u32 low_key = __reduce_min_sync(ALL_LANES, float32::key(bit_cast<u32>(low)));
    const u32 high_key = __reduce_max_sync(ALL_LANES, float32::key(bit_cast<u32>(high)));
    return {float32::value(float32::bits(low_key)), float32::value(float32::bits(high_key))};
  }
};

class LinearBins {
  // Adding 2^23 to a small positive float rounds it to an integer, and leaves that in the low bits.
  static constexpr float ROUNDER = 0x1p23f;
  static constexpr u32 ROUNDER_BITS = 0x4b000000;

  float scale;
  float scaled_top;

 public:
  // The window reaches further than its sample. On normal scores the sample spans 2.6 standard deviations on each
  // side, and the bins reach from -3.9 to +5.2.
  TOPKLAB_DEVICE explicit LinearBins(RangeSample::Range range) {
    constexpr float MORE_ABOVE = 0.5f;
    constexpr float MORE_BELOW = 0.25f;
    constexpr float NARROWEST = 0x1p-90f;  // It keeps both members finite, so that only a NaN score gives a NaN.
    const float spread = range.high - range.low;
    scale = __fdividef(1, fmaxf(spread * (1 + MORE_ABOVE + MORE_BELOW), NARROWEST));
    scaled_top = __fmul_rn(__fmaf_rn(spread, MORE_ABOVE, range.high), scale);
  }

  TOPKLAB_DEVICE u32 of(Bits score) const { return bit_cast<u32>(rounder_plus_bin(score)) - ROUNDER_BITS; }

  // Return (mask << 1) | (of(score) < bin), by the sign trick of quick_test.cuh.
  TOPKLAB_DEVICE u32 shift_in_is_before(u32 mask, Bits score, u32 bin) const {
    const u32 difference = bits_of_sum(rounder_plus_bin(score), -bit_cast<float>(ROUNDER_BITS + bin));
    return __funnelshift_l(difference, mask, 1);
  }

 private:
  // Saturating clamps to the range from 0 to 1, turns a NaN into 0, and costs no instruction of its own.
  TOPKLAB_DEVICE float rounder_plus_bin(Bits score) const {
    const float depth = __saturatef(__fmaf_rn(Ordering::value(score), -scale, scaled_top));
    return __fmaf_rn(depth, Histogram::BINS - 1, ROUNDER);
  }
};
