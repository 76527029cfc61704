// From logits to scores and weights, in float32. The twin of tiles/scores.py.
#pragma once
#include "instructions.cuh"
#include "topklab/warp.cuh"

namespace topklab {

enum class Scores { topk_softmax, softmax, sigmoid, raw };

TOPKLAB_DEVICE float minus_infinity() { return float32::value(float32::bits(float32::LOWEST)); }

// torch.sigmoid's bits, so that near ties fall as in torch, except that a denormal is 0. One Newton step rounds the
// hardware's reciprocal correctly, without the branch of a full division.
//
// An infinite divisor turns the step into NaN, which saturates to 0; `estimate` times 0 brings back only a logit's own
// NaN. Clamping the logit instead would take an instruction that runs at half the rate.
TOPKLAB_DEVICE float sigmoid(float x) {
  const float divisor = 1 + expf(-x), estimate = rough_reciprocal(divisor);
  return fmaf(estimate, 0, saturated(fmaf(estimate, fmaf(-divisor, estimate, 1), estimate)));
}

// Combine the items of all members of a team, in a fixed order. Every member gets the same bits.
template <int TEAM, int COUNT, typename Item, typename Combine>
TOPKLAB_DEVICE float over_team(Item item, Combine combine) {
  float all = item(0);
#pragma unroll
  for (int i = 1; i < COUNT; ++i) all = combine(all, item(i));
#pragma unroll
  for (int distance = 1; distance < TEAM; distance *= 2) all = combine(all, shuffle_xor(all, distance));
  return all;
}

template <int TEAM, int COUNT, typename Item>
TOPKLAB_DEVICE float team_sum(Item item) {
  return over_team<TEAM, COUNT>(item, [](float a, float b) { return a + b; });
}

// The softmax over the logits that a team holds. Spare places hold -inf.
struct Softmax {
  float peak, share;  // the greatest logit, and its score

  template <int TEAM, int COUNT>
  static TOPKLAB_DEVICE Softmax over(const float (&logits)[COUNT]) {
    const float peak =
        over_team<TEAM, COUNT>([&](int i) { return logits[i]; }, [](float a, float b) { return max_or_nan(a, b); });
    return {peak, rough_reciprocal(team_sum<TEAM, COUNT>([&](int i) { return rough_exp(logits[i] - peak); }))};
  }
  TOPKLAB_DEVICE float operator()(float logit) const { return expf(logit - peak) * share; }
};

}  // namespace topklab
