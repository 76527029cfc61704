// Loading several neighbouring elements with one instruction.
#pragma once
#include "topklab/types.cuh"

namespace topklab {

// A built-in type of 1, 2, 4, 8 or 16 bytes, which the compiler loads with one instruction.
template <int BYTES>
using LoadType =
    Conditional<BYTES == 16, uint4,
                Conditional<BYTES == 8, u64, Conditional<BYTES == 4, u32, Conditional<BYTES == 2, u16, u8>>>>;

// The same as *at. Where the compiler cannot tell that a pointer is to global memory, *at would be a generic load.
template <typename T>
TOPKLAB_DEVICE T load_global(const T* at) {
  return bit_cast<T>(__ldca((const LoadType<sizeof(T)>*)at));
}

// The greatest power of two that divides a size, up to the 16 bytes of the widest load.
TOPKLAB_DEVICE constexpr int vector_alignment(int bytes) { return min_of(bytes & -bytes, 16); }

// COUNT elements in registers. Elements of 8 or 16 bits stay packed in 32-bit words, and are unpacked only where they
// are used. In a plain array each would take a register of its own.
template <typename Bits, int COUNT>
struct alignas(vector_alignment(COUNT * sizeof(Bits))) Vector {
  static constexpr int BYTES = COUNT * sizeof(Bits);
  using Word = Conditional<(sizeof(Bits) < 4 && BYTES >= 4), u32, Bits>;
  static constexpr int PER_WORD = sizeof(Word) / sizeof(Bits);
  Word words[COUNT / PER_WORD];

  TOPKLAB_DEVICE Bits operator[](int i) const { return words[i / PER_WORD] >> (i % PER_WORD * BITS<Bits>); }

  // Replace element i. Unless i is known at compile time, the whole vector moves from registers to local memory.
  TOPKLAB_DEVICE void set(int i, Bits bits) {
    const int shift = i % PER_WORD * BITS<Bits>;
    const Word element_mask = Word(Bits(-1)) << shift;
    words[i / PER_WORD] = (words[i / PER_WORD] & ~element_mask) | (Word(bits) << shift);
  }

  // Replace the RUN elements from i on.
  template <int RUN>
  TOPKLAB_DEVICE void set(int i, const Vector<Bits, RUN>& run) {
#pragma unroll
    for (int j = 0; j < RUN; j += run.PER_WORD) {
      if constexpr (Vector<Bits, RUN>::PER_WORD == PER_WORD) words[(i + j) / PER_WORD] = run.words[j / PER_WORD];
      else set(i + j, run[j]);
    }
  }

  static TOPKLAB_DEVICE Vector filled(Bits element) {
    constexpr Word ONE_IN_EACH_ELEMENT = Word(-1) / Bits(-1);  // such as 0x01010101 for bytes
    Vector vector;
#pragma unroll
    for (Word& word : vector.words) word = element * ONE_IN_EACH_ELEMENT;
    return vector;
  }

  // `at` must be aligned to BYTES.
  static TOPKLAB_DEVICE Vector load(const Bits* at) { return bit_cast<Vector>(*(const LoadType<BYTES>*)at); }

  // The same, for data that is read only once. The caches evict it first.
  static TOPKLAB_DEVICE Vector load_streaming(const Bits* at) {
    return bit_cast<Vector>(__ldcs((const LoadType<BYTES>*)at));
  }
};

}  // namespace topklab
