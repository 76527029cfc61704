// Loading several neighbouring elements with one instruction.
#pragma once
#include "topklab/types.cuh"

namespace topklab {

template <int BYTES>
using Word = If<BYTES == 16, uint4, If<BYTES == 8, u64, If<BYTES == 4, u32, If<BYTES == 2, u16, u8>>>>;

// Held as whole registers, so that narrow elements are unpacked only where they are used.
template <typename Bits, int COUNT>
struct alignas(COUNT * sizeof(Bits)) Vector {
  static constexpr int BYTES = COUNT * sizeof(Bits);
  using Part = If<(sizeof(Bits) < 4 && BYTES >= 4), u32, Bits>;
  static constexpr int PER_PART = sizeof(Part) / sizeof(Bits);
  Part parts[COUNT / PER_PART];

  TOPKLAB_DEVICE Bits operator[](int i) const { return parts[i / PER_PART] >> (i % PER_PART * BITS<Bits>); }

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
