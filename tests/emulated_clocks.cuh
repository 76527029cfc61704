// Takes the place of the product's clocks.cuh in the emulator. Time here is a count of the clocks' readings, so it
// shows the order of events and says nothing about speed. As on a GPU, the SMs' cycles have unrelated origins, and the
// shared time is coarse.
#pragma once

namespace topklab::timer {
constexpr unsigned EMULATED_SMS = 4;
constexpr unsigned NANOSECONDS_PER_READING = 50;
constexpr unsigned CYCLES_PER_NANOSECOND = 2;
constexpr unsigned TICK_NANOSECONDS = 32;

// Each kernel is a library of its own. This is not hidden in it, so a caller can carry the time on to the next kernel.
extern "C" {
unsigned long long emulated_nanoseconds = 0;
}

inline unsigned sm_id() { return blockIdx.x % EMULATED_SMS; }

// SM 1 starts just below 2^32, so that the low word of its cycles wraps around.
inline unsigned long long sm_cycles() {
  emulated_nanoseconds += NANOSECONDS_PER_READING;
  return emulated_nanoseconds * CYCLES_PER_NANOSECOND + sm_id() * 0xfffff000ull;
}

inline unsigned long long global_nanoseconds() { return emulated_nanoseconds / TICK_NANOSECONDS * TICK_NANOSECONDS; }

// The blocks of a cluster run at the same time, so each needs its own.
template <typename T>
T& block_local() {
  constexpr unsigned MAX_CLUSTER_BLOCKS = 16;
  static T objects[MAX_CLUSTER_BLOCKS];
  return objects[blockIdx.x % MAX_CLUSTER_BLOCKS];
}
}  // namespace topklab::timer
