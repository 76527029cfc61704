// The instructions of routing that CUDA C++ has no name for, and beside each what it does, for a host compiler.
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

// x within 0 to 1, and 0 for NaN. It folds into the instruction before it.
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
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.44269504f));
  return x;
#else
  return expf(x);
#endif
}

// Of the four 16-bit floats in two pairs, each that has its sign bit set takes its byte of `weights` off `sum`.
TOPKLAB_DEVICE u32 subtract_for_signs(u32 first_pair, u32 second_pair, u32 weights, u32 sum) {
#ifdef __CUDA_ARCH__
  asm("prmt.b32 %0, %0, %1, 0xfdb9;" : "+r"(first_pair) : "r"(second_pair));
  asm("dp4a.s32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(first_pair), "r"(weights));
#else
  for (int i = 0; i < 4; ++i)
    sum -= ((i < 2 ? first_pair : second_pair) >> (i % 2 * 16 + 15) & 1) * u8(weights >> 8 * i);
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
