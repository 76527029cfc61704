// Takes the place of the product's hardware.cuh in the emulator.
#pragma once
#include "topklab/types.cuh"

namespace topklab {
template <typename T>
T& dynamic_shared() {
  return *(T*)emulator::self->block->shared;
}
inline float max_or_nan(float a, float b) { return a != a || b != b ? NAN : fmaxf(a, b); }
inline float half_to_float(u16 bits) { return bit_cast<_Float16>(bits); }
inline void prefetch_line(const void*) {}
inline void await_previous_kernel() {}
inline void admit_next_kernel() {}
inline void cluster_arrive() { emulator::self->cluster_phase = emulator::cluster.arrive(); }
inline void cluster_wait() { emulator::cluster.wait(emulator::self->cluster_phase); }
template <typename T>
T* in_block(T* mine, u32 block) {
  return (T*)(emulator::blocks[block].shared + ((char*)mine - emulator::self->block->shared));
}
}  // namespace topklab
