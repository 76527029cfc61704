// Primitives over a block. All its threads must call them together.
#pragma once
#include "topklab/warp.cuh"

namespace topklab {

template <typename T>
struct Sums {
  T before, total;
};

// The sums of x over the threads before this one, and over all. It holds one barrier, and needs one between two calls.
template <int THREADS, typename T>
TOPKLAB_DEVICE Sums<T> block_exclusive_scan(T x, T (&warp_totals)[THREADS / WARP_THREADS]) {
  constexpr int WARPS = THREADS / WARP_THREADS;
  const T through_me = inclusive_scan<WARP_THREADS>(x);
  if (lane_id() == WARP_THREADS - 1) warp_totals[threadIdx.x / WARP_THREADS] = through_me;
  __syncthreads();
  const T of_warp = warp_totals[threadIdx.x % WARPS], through_warp = inclusive_scan<WARPS>(of_warp);
  return {broadcast<WARPS>(through_warp - of_warp, threadIdx.x / WARP_THREADS) + through_me - x,
          broadcast<WARPS>(through_warp, WARPS - 1)};
}

}  // namespace topklab
