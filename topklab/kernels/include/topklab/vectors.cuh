// Loading several neighbouring elements with one instruction.
#pragma once
#include "topklab/types.cuh"

namespace topklab {

template <int BYTES>
using LoadType =
    Conditional<BYTES == 16, uint4,
                Conditional<BYTES == 8, u64, Conditional<BYTES == 4, u32, Conditional<BYTES == 2, u16, u8>>>>;

// *at, for a pointer that the compiler cannot tell is to global memory.
template <typename T>
TOPKLAB_DEVICE T load_global(const T* at) {
  return bit_cast<T>(__ldca((const LoadType<sizeof(T)>*)at));
}

// Held as whole registers, so that narrow elements are unpacked only where they are used.
template <typename Bits, int COUNT>
struct alignas(min_of<int>((COUNT & -COUNT) * sizeof(Bits), 16)) Vector {
  static constexpr int BYTES = COUNT * sizeof(Bits);
  using Word = Conditional<(sizeof(Bits) < 4 && BYTES >= 4), u32, Bits>;
  static constexpr int PER_WORD = sizeof(Word) / sizeof(Bits);
  Word words[COUNT / PER_WORD];

  TOPKLAB_DEVICE Bits operator[](int i) const { return words[i / PER_WORD] >> (i % PER_WORD * BITS<Bits>); }

  // Element i, or the run of them from i on, gets new contents. i must be known at compile time.
  TOPKLAB_DEVICE void set(int i, Bits bits) {
    const int shift = i % PER_WORD * BITS<Bits>;
    words[i / PER_WORD] = words[i / PER_WORD] & ~(Word(Bits(-1)) << shift) | Word(bits) << shift;
  }
  template <int RUN>
  TOPKLAB_DEVICE void set(int i, const Vector<Bits, RUN>& run) {
#pragma unroll
    for (int j = 0; j < RUN; j += run.PER_WORD) {
      if constexpr (Vector<Bits, RUN>::PER_WORD == PER_WORD) words[(i + j) / PER_WORD] = run.words[j / PER_WORD];
      else set(i + j, run[j]);
    }
  }

  static TOPKLAB_DEVICE Vector filled(Bits each) {
    Vector vector;
#pragma unroll
    for (Word& word : vector.words) word = each * (Word(-1) / Bits(-1));
    return vector;
  }

  // `at` is aligned to BYTES.
  static TOPKLAB_DEVICE Vector load(const Bits* at) { return bit_cast<Vector>(*(const LoadType<BYTES>*)at); }
  // For data that is read once: it is the first to leave the caches.
  static TOPKLAB_DEVICE Vector load_streaming(const Bits* at) {
    return bit_cast<Vector>(__ldcs((const LoadType<BYTES>*)at));
  }
};

}  // namespace topklab
