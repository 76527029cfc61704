// Single instructions that routing needs and CUDA C++ has no name for. Where one needs PTX, the #else branch does the
// same in plain C++, so that the tests can run the kernel on a CPU.
#pragma once
#include "topklab/keys.cuh"

namespace topklab {

// 1 / x to within an ulp, and 0 where that is a denormal. A division would add a range check.
TOPKLAB_DEVICE float rough_reciprocal(float x) {
#ifdef __CUDA_ARCH__
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return fabsf(x) > 0x1p126f ? 0 : 1 / x;
#endif
}

// x clamped to the range 0 to 1, and 0 for NaN. It is free: the compiler makes it a flag of the instruction before.
TOPKLAB_DEVICE float saturated(float x) {
#ifdef __CUDA_ARCH__
  return __saturatef(x);
#else
  return x > 0 ? min_of(x, 1.f) : 0;
#endif
}

// e^x in two instructions, where expf takes eight. The error grows with |x|.
TOPKLAB_DEVICE float rough_exp(float x) {
#ifdef __CUDA_ARCH__
  constexpr float LOG2_E = 1.44269504f;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * LOG2_E));
  return x;
#else
  return expf(x);
#endif
}

// 1 if a > b, and else 0. It is the carry out of a + ~b, which the next addition can take in without a select.
TOPKLAB_DEVICE u64 one_if_greater(u32 a, u32 b) { return (u64(a) + ~b) >> 32; }

// Two pairs hold four 16-bit floats. For each float i whose sign bit is set, subtract byte i of `weights` from `sum`.
//
// The prmt fills byte i with copies of that sign bit, which makes it -1 or 0. The dp4a adds the dot product of those
// bytes and the weights.
TOPKLAB_DEVICE u32 subtract_for_signs(u32 first_pair, u32 second_pair, u32 weights, u32 sum) {
#ifdef __CUDA_ARCH__
  asm("prmt.b32 %0, %0, %1, 0xfdb9;" : "+r"(first_pair) : "r"(second_pair));
  asm("dp4a.s32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(first_pair), "r"(weights));
#else
  for (int i = 0; i < 4; ++i) {
    const u32 pair = i < 2 ? first_pair : second_pair;
    const u32 sign = (pair >> (i % 2 * 16 + 15)) & 1;
    sum -= sign * u8(weights >> (8 * i));
  }
#endif
  return sum;
}

// The bits of x, rounded to the nearest in a format of 32 or 16 bits.
template <typename Format>
TOPKLAB_DEVICE typename Format::Bits rounded(float x) {
  typename Format::Bits bits;
  if constexpr (sizeof(bits) == 4) bits = bit_cast<u32>(x);
#ifdef __CUDA_ARCH__
  else if constexpr (Format::IS_HALF) asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  else asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
#else
  else if constexpr (Format::IS_HALF) bits = bit_cast<u16>(_Float16(x));
  else bits = x != x ? 0x7fff : (bit_cast<u32>(x) + 0x7fff + (bit_cast<u32>(x) >> 16 & 1)) >> 16;
#endif
  return bits;
}

}  // namespace topklab
