// Integer names, and the few tools of the standard library that we need. NVRTC has no standard library.
#pragma once
#include "topklab/phase.cuh"  // so that any device function can mark a phase

#define TOPKLAB_DEVICE __device__ __forceinline__

namespace topklab {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using u128 = unsigned __int128;
using i64 = long long;

template <bool CONDITION, typename Then, typename Else>
struct Choose {
  using Type = Then;
};
template <typename Then, typename Else>
struct Choose<false, Then, Else> {
  using Type = Else;
};

// As std::conditional_t.
template <bool CONDITION, typename Then, typename Else>
using Conditional = typename Choose<CONDITION, Then, Else>::Type;

template <typename T>
constexpr int BITS = 8 * sizeof(T);

// As std::bit_cast. It takes its argument by value, because a memcpy straight from global memory would be compiled to
// one load per byte.
template <typename To, typename From>
TOPKLAB_DEVICE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

// Unlike CUDA's max and min, these take any type, u128 included.
template <typename T>
TOPKLAB_DEVICE constexpr T max_of(T a, T b) {
  return a > b ? a : b;
}

template <typename T>
TOPKLAB_DEVICE constexpr T min_of(T a, T b) {
  return a < b ? a : b;
}

// As std::bit_width: the number of bits that x needs, which is 0 for 0.
TOPKLAB_DEVICE int bit_width(u32 x) { return 32 - __clz(x); }
TOPKLAB_DEVICE int bit_width(u64 x) { return 64 - __clzll(x); }
TOPKLAB_DEVICE int bit_width(u128 x) { return x >> 64 ? 64 + bit_width(u64(x >> 64)) : bit_width(u64(x)); }

// Call body(bit) with the number of each bit that is set in the mask, from the highest to the lowest.
template <typename Body>
TOPKLAB_DEVICE void for_each_set_bit(u32 mask, Body body) {
#pragma unroll 1
  while (mask) {
    const u32 bit = bit_width(mask) - 1;
    mask ^= 1u << bit;
    body(bit);
  }
}

}  // namespace topklab
