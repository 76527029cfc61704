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
TOPKLAB_DEVICE Sums<T> block_sums(T x, T (&warp_totals)[THREADS / WARP]) {
  constexpr int WARPS = THREADS / WARP;
  const T through_me = running_sum<WARP>(x);
  if (lane_id() == WARP - 1) warp_totals[threadIdx.x / WARP] = through_me;
  __syncthreads();
  const T of_warp = warp_totals[threadIdx.x % WARPS], through_warp = running_sum<WARPS>(of_warp);
  return {broadcast<WARPS>(through_warp - of_warp, threadIdx.x / WARP) + through_me - x,
          broadcast<WARPS>(through_warp, WARPS - 1)};
}

}  // namespace topklab
