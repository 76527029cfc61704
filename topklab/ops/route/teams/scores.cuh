// From logits to scores and weights, in float32. The twin of tiles/scores.py.
#pragma once
#include "instructions.cuh"
#include "topklab/warp.cuh"

namespace topklab {

enum class Scores { topk_softmax, softmax, sigmoid, raw };

TOPKLAB_DEVICE float minus_infinity() { return float32::value(float32::bits(float32::LOWEST)); }

// This gives the same bits as torch.sigmoid, except that a denormal result is 0. With any other rounding, two experts
// that nearly tie could be ranked otherwise than in torch.
TOPKLAB_DEVICE float sigmoid(float x) {
  // One Newton step rounds the hardware's reciprocal correctly, without the branch of a full division.
  const float divisor = 1 + expf(-x);
  const float estimate = rough_reciprocal(divisor);
  const float error = fmaf(-divisor, estimate, 1);
  const float refined = fmaf(estimate, error, estimate);
  // For a very negative x the divisor is infinite, and the step gives NaN where the answer is 0. Saturating mends that,
  // but would also hide a NaN logit. Adding estimate * 0 brings that NaN back, since only then is the estimate NaN.
  // Clamping x instead would take an instruction that runs at half the rate.
  return fmaf(estimate, 0, saturated(refined));
}

// Combine the items of all members of a team, in a fixed order. Every member gets the same bits.
template <int TEAM, int COUNT, typename Item, typename Combine>
TOPKLAB_DEVICE float team_reduce(Item item, Combine combine) {
  float all = item(0);
#pragma unroll
  for (int i = 1; i < COUNT; ++i) all = combine(all, item(i));
#pragma unroll
  for (int distance = 1; distance < TEAM; distance *= 2) all = combine(all, shuffle_xor(all, distance));
  return all;
}

template <int TEAM, int COUNT, typename Item>
TOPKLAB_DEVICE float team_sum(Item item) {
  return team_reduce<TEAM, COUNT>(item, [](float a, float b) { return a + b; });
}

// The softmax over the logits that a team holds. Padding must be -inf, which adds nothing to the sum.
struct Softmax {
  float max_logit;
  float inverse_sum;  // 1 / the sum of exp(logit - max_logit)

  template <int TEAM, int COUNT>
  static TOPKLAB_DEVICE Softmax over(const float (&logits)[COUNT]) {
    const float max_logit =
        team_reduce<TEAM, COUNT>([&](int i) { return logits[i]; }, [](float a, float b) { return max_or_nan(a, b); });
    const float sum = team_sum<TEAM, COUNT>([&](int i) { return rough_exp(logits[i] - max_logit); });
    return {max_logit, rough_reciprocal(sum)};
  }
  TOPKLAB_DEVICE float operator()(float logit) const { return expf(logit - max_logit) * inverse_sum; }
};

}  // namespace topklab
