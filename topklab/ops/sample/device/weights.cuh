// From logits to weights, and choosing by weight.
//
// A token's weight is exp((logit - reference) / temperature), where the reference is some maximum, so that the weight
// cannot overflow. A mass is a sum of weights in fixed point. Integers add up to the same in any order, so a mass does
// not depend on how a plan divides the work.
#pragma once
#include "../../../kernels/sieve/common.cuh"
#include "topklab/warp.cuh"

using Mass = u64;
constexpr float FLOAT_MAX = 0x1.fffffep127f;

// Up to 1024 weights of at most 1 add up without overflow in this unit.
constexpr float FINE_UNIT = 0x1p52f;

// Rounding up makes sure that something which can be drawn never has a mass of 0.
TOPKLAB_DEVICE Mass to_mass(float weight, float unit) { return __float2ull_ru(weight * unit); }

TOPKLAB_DEVICE float logit_of_key(Key key) { return Ordering::value(Ordering::bits(key)); }
TOPKLAB_DEVICE float logit_of(Entry entry) { return logit_of_key(Codec::key(entry)); }

// False for a NaN too.
TOPKLAB_DEVICE bool is_finite(float x) { return fabsf(x) <= FLOAT_MAX; }

class Temperature {
  float scale;  // log2(e) / temperature

 public:
  // The scale is kept positive and finite. Otherwise -inf * 0 or 0 * inf would make a weight NaN.
  TOPKLAB_DEVICE explicit Temperature(float temperature) {
    constexpr float LOG2_E = 1.44269504f;
    constexpr float SMALLEST_NORMAL = 0x1p-126f;
    scale = min_of(max_of(LOG2_E / temperature, SMALLEST_NORMAL), FLOAT_MAX);
  }

  // One multiply-add would be quicker. But at a tiny temperature its rounding error in reference * scale would be large
  // enough to overflow the weight.
  TOPKLAB_DEVICE float log2_weight(float logit, float reference) const { return (logit - reference) * scale; }
  TOPKLAB_DEVICE float weight(float logit, float reference) const { return exp2_approx(log2_weight(logit, reference)); }
};

// Every lane gets the same result, because the additions are always made in the same order.
TOPKLAB_DEVICE float warp_sum(float x) {
#pragma unroll
  for (int distance = WARP_THREADS / 2; distance > 0; distance /= 2) x += shuffle_xor(x, distance);
  return x;
}

// One instruction adds 32-bit numbers over a warp. So a mass is cut into three parts whose sums cannot overflow.
TOPKLAB_DEVICE Mass warp_sum(Mass x) {
  constexpr int PART_BITS = 22;
  Mass sum = 0;
#pragma unroll
  for (int shift = 0; shift < BITS<Mass>; shift += PART_BITS) {
    const u32 part = u32(x >> shift) & ((1u << PART_BITS) - 1);
    sum += Mass(__reduce_add_sync(ALL_LANES, part)) << shift;
  }
  return sum;
}

// The greatest x of the warp, or NaN if any lane has one.
TOPKLAB_DEVICE float warp_max(float x) {
  const u32 key = __reduce_max_sync(ALL_LANES, float32::key(bit_cast<u32>(x)));
  return bit_cast<float>(float32::bits(key));
}

struct Picked {
  u32 item;
  Mass total;  // of all items
};

// Lay the masses of `count` items end to end, and find the item at fraction / 2^64 of the way. With a random fraction,
// that draws an item in proportion to its mass. The total must be above 0, and the whole warp must call together.
//
// Each lane sums a run of items, and a scan finds the run that holds the target. That run is then divided in the same
// way, until it is one item. With up to 32 items, lane i is asked only for item i.
template <typename MassOf>
TOPKLAB_DEVICE Picked pick(u32 count, u64 fraction, MassOf mass_of) {
  Picked picked = {0, 0};
  Mass target = 0;
  while (true) {
    // With an odd length, the lanes' reads of shared memory fall into different banks.
    const u32 run = (count + WARP_THREADS - 1) / WARP_THREADS | 1;
    const u32 end = min_of((lane_id() + 1) * run, count);
    Mass of_run = 0;
#pragma unroll 4
    for (u32 i = lane_id() * run; i < end; ++i) of_run += mass_of(picked.item + i);

    const Mass inclusive = inclusive_scan<WARP_THREADS>(of_run);
    if (picked.total == 0) {
      picked.total = broadcast<WARP_THREADS>(inclusive, WARP_THREADS - 1);
      target = __umul64hi(fraction, picked.total);
    }
    const u32 lane = __popc(__ballot_sync(ALL_LANES, inclusive <= target));
    picked.item += lane * run;
    if (run == 1) return picked;
    target -= broadcast<WARP_THREADS>(inclusive - of_run, lane);
    count = min_of(run, count - lane * run);
  }
}
