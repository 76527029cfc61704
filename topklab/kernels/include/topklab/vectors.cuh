// Loading several neighbouring elements with one instruction.
#pragma once
#include "topklab/types.cuh"

namespace topklab {

template <int BYTES>
using Word = If<BYTES == 16, uint4, If<BYTES == 8, u64, If<BYTES == 4, u32, If<BYTES == 2, u16, u8>>>>;

// *at, for a pointer that the compiler cannot tell is to global memory.
template <typename T>
TOPKLAB_DEVICE T load_global(const T* at) {
  return bit_cast<T>(__ldca((const Word<sizeof(T)>*)at));
}

// Held as whole registers, so that narrow elements are unpacked only where they are used.
template <typename Bits, int COUNT>
struct alignas(lesser<int>((COUNT & -COUNT) * sizeof(Bits), 16)) Vector {
  static constexpr int BYTES = COUNT * sizeof(Bits);
  using Part = If<(sizeof(Bits) < 4 && BYTES >= 4), u32, Bits>;
  static constexpr int PER_PART = sizeof(Part) / sizeof(Bits);
  Part parts[COUNT / PER_PART];

  TOPKLAB_DEVICE Bits operator[](int i) const { return parts[i / PER_PART] >> (i % PER_PART * BITS<Bits>); }

  // Element i, or the run of them from i on, gets new contents. i must be known at compile time.
  TOPKLAB_DEVICE void set(int i, Bits bits) {
    const int shift = i % PER_PART * BITS<Bits>;
    parts[i / PER_PART] = parts[i / PER_PART] & ~(Part(Bits(-1)) << shift) | Part(bits) << shift;
  }
  template <int RUN>
  TOPKLAB_DEVICE void set(int i, const Vector<Bits, RUN>& run) {
#pragma unroll
    for (int j = 0; j < RUN; j += run.PER_PART) {
      if constexpr (Vector<Bits, RUN>::PER_PART == PER_PART) parts[(i + j) / PER_PART] = run.parts[j / PER_PART];
      else set(i + j, run[j]);
    }
  }

  static TOPKLAB_DEVICE Vector of(Bits each) {
    Vector vector;
#pragma unroll
    for (Part& part : vector.parts) part = each * (Part(-1) / Bits(-1));
    return vector;
  }

  // `at` is aligned to BYTES.
  static TOPKLAB_DEVICE Vector load(const Bits* at) { return bit_cast<Vector>(*(const Word<BYTES>*)at); }
  // For data that is read once: it is the first to leave the caches.
  static TOPKLAB_DEVICE Vector load_once(const Bits* at) { return bit_cast<Vector>(__ldcs((const Word<BYTES>*)at)); }
};

}  // namespace topklab
