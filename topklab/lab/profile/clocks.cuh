// What timer.cuh needs of the hardware. It is a file of its own so that tests can replace it in the emulator.
#pragma once

namespace topklab::timer {

// The cycles of this SM. The counters of two SMs have unrelated origins. The memory clobber keeps the compiler from
// moving loads and stores across the reading.
__device__ __forceinline__ unsigned long long sm_cycles() {
  unsigned long long cycles;
  asm volatile("mov.u64 %0, %%clock64;" : "=l"(cycles)::"memory");
  return cycles;
}

// The time that all SMs share. It advances in steps of up to a microsecond, which is too coarse to time a phase.
__device__ __forceinline__ unsigned long long global_nanoseconds() {
  unsigned long long nanoseconds;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
  return nanoseconds;
}

__device__ __forceinline__ unsigned sm_id() {
  unsigned sm;
  asm volatile("mov.u32 %0, %%smid;" : "=r"(sm));
  return sm;
}

// The block's one object of this type, in static shared memory.
template <typename T>
__device__ __forceinline__ T& block_local() {
  __shared__ T object;
  return object;
}

}  // namespace topklab::timer
