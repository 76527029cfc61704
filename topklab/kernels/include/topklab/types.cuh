// Integer names and the few type tools that NVRTC, which has no standard library, lacks.
#pragma once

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
template <bool CONDITION, typename Then, typename Else>
using Conditional = typename Choose<CONDITION, Then, Else>::Type;

template <typename T>
constexpr int BITS = 8 * sizeof(T);

// By value: a memcpy straight from global memory would be done a byte at a time.
template <typename To, typename From>
TOPKLAB_DEVICE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

template <typename T>
TOPKLAB_DEVICE constexpr T max_of(T a, T b) {
  return a > b ? a : b;
}

template <typename T>
TOPKLAB_DEVICE constexpr T min_of(T a, T b) {
  return a < b ? a : b;
}

// The number of bits that x needs; 0 for 0.
TOPKLAB_DEVICE int bit_width(u32 x) { return 32 - __clz(x); }
TOPKLAB_DEVICE int bit_width(u64 x) { return 64 - __clzll(x); }
TOPKLAB_DEVICE int bit_width(u128 x) { return x >> 64 ? 64 + bit_width(u64(x >> 64)) : bit_width(u64(x)); }

// Call body(i) for every bit i that is set.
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
