// counting.py puts this before cascade.cu, and a call of count_atomic before each atomic max there.
//
// Macros: COUNTS, the address of a zeroed [3, MOST_THREADS] array. Each thread adds to counters of its own and waits
// for none of them, so that counting disturbs the race for the slots as little as it can.

enum Counter { SHARED_BY_THREAD, SHARED_BY_WARP, GLOBAL };

__device__ void count(Counter counter) {
  atomicAdd((unsigned*)COUNTS + counter * MOST_THREADS + blockIdx.x * blockDim.x + threadIdx.x, 1u);
}

__device__ void count_atomic(bool on_shared_memory) {
  // The lanes that are here together make one instruction, which the lowest of them counts.
  const bool lowest_lane = threadIdx.x % 32 == __ffs(__activemask()) - 1;
  if (on_shared_memory && lowest_lane) count(SHARED_BY_WARP);
  count(on_shared_memory ? SHARED_BY_THREAD : GLOBAL);
}
