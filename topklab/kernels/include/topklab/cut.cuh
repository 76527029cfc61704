// The quick test that nearly every element fails: comparing a vector's elements with a bound's value, without keys.
#pragma once
#include "topklab/keys.cuh"
#include "topklab/vectors.cuh"

namespace topklab {

// An element passes if its key is at least the cut's. So do NaNs, and the best number when the cut lies beyond it:
// what passes still needs the exact test on its key.
//
// Integer and compare instructions run at half the rate of arithmetic. So floats are subtracted from the cut, 16-bit
// ones in pairs, and only the differences' sign bits are collected.
template <typename Order>
class Cut {
  using Bits = typename Order::Bits;
  using Key = typename Order::Key;

 public:
  static constexpr bool PAIRED = Order::IS_FLOAT && sizeof(Bits) == 2;

  static TOPKLAB_DEVICE Cut from(Key key) { return Cut(Order::bound_bits(key)); }
  static TOPKLAB_DEVICE Cut above(Key key) { return from(min_of(key, Order::BEST_NUMBER - 1) + 1); }

  // A mask has one bit per element of a vector. Pairs put the even elements in its low half, the odd in its high half.
  static TOPKLAB_DEVICE constexpr u32 bit_of(u32 element) { return PAIRED ? element / 2 + element % 2 * 16 : element; }
  static TOPKLAB_DEVICE constexpr u32 element_of(u32 bit) { return PAIRED ? bit % 16 * 2 + bit / 16 : bit; }
  static TOPKLAB_DEVICE u32 first_elements(u32 count) {
    return PAIRED ? ((1u << (count + 1) / 2) - 1) | ((1u << count / 2) - 1) << 16 : u32((1ull << count) - 1);
  }

  static TOPKLAB_DEVICE u32 first_element_in(u32 mask) {
    if constexpr (!PAIRED) return __ffs(mask) - 1;
    const u32 pair = __ffs(mask | mask >> 16) - 1;
    return 2 * pair + !(mask >> pair & 1);
  }

  template <int COUNT>
  TOPKLAB_DEVICE u32 passing(const Vector<Bits, COUNT>& vector) const {
    u32 failing = 0;
    if constexpr (PAIRED) {
#pragma unroll
      for (const u32 pair : vector.words) failing = failing >> 1 | margins(pair) & SIGNS;
      failing >>= 16 - COUNT / 2;
    } else {
#pragma unroll
      for (int i = COUNT - 1; i >= 0; --i) {
        if constexpr (Order::IS_FLOAT && sizeof(Bits) == 4) failing = __funnelshift_l(margin(vector[i]), failing, 1);
        else failing |= u32(!Order::may_reach(Order::value(vector[i]), operand)) << i;
      }
    }
    return ~failing & first_elements(COUNT);
  }

  template <int COUNT>
  TOPKLAB_DEVICE bool any_passes(const Vector<Bits, COUNT>& vector) const {
    if constexpr (PAIRED) {
      u32 all_fail = SIGNS;
#pragma unroll
      for (const u32 pair : vector.words) all_fail &= margins(pair);
      return all_fail != SIGNS;
    } else {
      bool any = false;
#pragma unroll
      for (int i = 0; i < COUNT; ++i) any |= Order::may_reach(Order::value(vector[i]), operand);
      return any;
    }
  }

 private:
  static constexpr u32 SIGNS = 0x80008000;
  Conditional<PAIRED, u32, typename Order::Value> operand;

  // In a margin, which is negative for an element that fails, a zero cut stands as +0: then either zero passes.
  TOPKLAB_DEVICE explicit Cut(Bits bits) {
    if constexpr (PAIRED) operand = (Order::MAXIMIZES && bits ? bits ^ 0x8000u : bits) * 0x10001u;
    else operand = Order::value(bits);
  }
  TOPKLAB_DEVICE u32 margin(Bits bits) const {
    return Order::MAXIMIZES ? bits_of_sum(Order::value(bits), 0.f - operand)
                            : bits_of_sum(-Order::value(bits), operand);
  }
  TOPKLAB_DEVICE u32 margins(u32 pair) const {
    constexpr u32 ONES = Order::Format::IS_HALF ? 0x3c003c00 : 0x3f803f80;
    return pair_fma<Order::Format::IS_HALF>(pair, Order::MAXIMIZES ? ONES : ONES | SIGNS, operand);
  }
};

// The key of the best element in each of GROUPS groups. Element i is in group i % GROUPS.
template <typename Order, int GROUPS, int COUNT>
TOPKLAB_DEVICE void best_of_groups(const Vector<typename Order::Bits, COUNT>& vector,
                                   typename Order::Key (&keys)[GROUPS]) {
  using Bits = typename Order::Bits;
  if constexpr (Cut<Order>::PAIRED) {
    constexpr int PAIRS = (GROUPS + 1) / 2;
    const auto better = [](u32 a, u32 b) { return pair_extreme<Order::Format::IS_HALF, Order::MAXIMIZES>(a, b); };
#pragma unroll
    for (int pair = 0; pair < PAIRS; ++pair) {
      u32 best = vector.words[pair];
#pragma unroll
      for (int part = pair + PAIRS; part < COUNT / 2; part += PAIRS) best = better(best, vector.words[part]);
      if constexpr (GROUPS == 1) keys[0] = Order::key(better(best, best >> 16));
      else keys[2 * pair] = Order::key(best), keys[2 * pair + 1] = Order::key(best >> 16);
    }
  } else {
#pragma unroll
    for (int group = 0; group < GROUPS; ++group) {
      auto best = Order::value(vector[group]);
#pragma unroll
      for (int i = group + GROUPS; i < COUNT; i += GROUPS) best = Order::better(best, Order::value(vector[i]));
      if constexpr (Order::IS_FLOAT) keys[group] = Order::key(bit_cast<Bits>(best));
      else keys[group] = Order::key(best);
    }
  }
}

}  // namespace topklab
