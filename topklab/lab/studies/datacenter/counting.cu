// Put before cascade.cu, this makes it count its own atomic operations.
//
// Macros: COUNTS, the address of a zeroed [3, MOST_THREADS] array. Each thread adds to counters of its own and waits
// for none of them, so that counting disturbs the race for the slots as little as it can.

enum Counter { SHARED_BY_THREAD, SHARED_BY_WARP, GLOBAL };

__device__ void count(Counter counter) {
  atomicAdd((unsigned*)COUNTS + counter * MOST_THREADS + blockIdx.x * blockDim.x + threadIdx.x, 1u);
}

// The lanes that are here together make one instruction, which the lowest of them counts.
template <typename Key>
__device__ Key counted_shared_max(Key* slot, Key key) {
  if (threadIdx.x % 32 == __ffs(__activemask()) - 1) count(SHARED_BY_WARP);
  count(SHARED_BY_THREAD);
  return atomicMax_block(slot, key);
}

template <typename Key>
__device__ Key counted_global_max(Key* slot, Key key) {
  count(GLOBAL);
  return atomicMax(slot, key);
}

#define atomicMax_block counted_shared_max
#define atomicMax counted_global_max
