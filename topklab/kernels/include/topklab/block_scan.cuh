// A prefix sum over the threads of a block.
#pragma once
#include "topklab/warp.cuh"

namespace topklab {

template <typename T>
struct ScanResult {
  T before;  // the sum over the threads before this one
  T total;   // the sum over all threads
};

// All threads of the block must call it together. `warp_totals` is shared memory. The call holds one barrier, and a
// second call with the same `warp_totals` needs another barrier before it, or it would overwrite what is being read.
template <int THREADS, typename T>
TOPKLAB_DEVICE ScanResult<T> block_exclusive_scan(T x, T (&warp_totals)[THREADS / WARP_THREADS]) {
  constexpr int WARPS = THREADS / WARP_THREADS;
  const T inclusive_in_warp = inclusive_scan<WARP_THREADS>(x);
  if (lane_id() == WARP_THREADS - 1) warp_totals[threadIdx.x / WARP_THREADS] = inclusive_in_warp;
  __syncthreads();

  // Every warp scans the warps' totals for itself, which saves a second barrier. Lane w works on the total of warp w.
  const T warp_total = warp_totals[threadIdx.x % WARPS];
  const T inclusive_of_warps = inclusive_scan<WARPS>(warp_total);
  const T before_warp = broadcast<WARPS>(inclusive_of_warps - warp_total, threadIdx.x / WARP_THREADS);
  return {.before = before_warp + inclusive_in_warp - x, .total = broadcast<WARPS>(inclusive_of_warps, WARPS - 1)};
}

}  // namespace topklab
