// Radix select finds the k-th greatest entry one digit at a time, from the top. Each digit costs one read of the row.
#pragma once
#include "common.cuh"

// Find the histogram's bin that holds the k-th entry. `above` entries are greater than all that the histogram counts.
TOPKLAB_DEVICE ChosenBin choose_bin(u32 k, u32 above) {
  const u32 digit = BINS - 1 - threadIdx.x;  // The scan goes from the highest bin down.
  const u32 count = threadIdx.x < BINS ? shared().histogram[digit] : 0;
  const u32 before = above + block_exclusive_scan<THREADS>(count, shared().warp_totals).before;
  if (before < k && k <= before + count) shared().chosen = {digit, before, before + count};
  __syncthreads();
  return shared().chosen;
}

// Return a bound that at least k entries reach, and at most max_survivors. Entries are distinct, so the loop ends at
// the last digit if not before: the bound is then the k-th entry itself.
TOPKLAB_DEVICE Entry radix_select(const Segment& segment, u32 k, u32 max_survivors) {
  Entry bound = 0;  // the digits that are known so far, with zeros below them
  u32 above = 0;
  for (int pass = 1;; ++pass) {
    TOPKLAB_PHASE("pass", pass);
    const int shift = BITS<Entry> - pass * DIGIT_BITS;
    if (threadIdx.x < BINS) shared().histogram[threadIdx.x] = 0;
    __syncthreads();
    for_each_entry(segment, [&](Entry entry) {
      const Entry digit = (entry ^ bound) >> shift;  // It is too large for a bin unless the known digits match.
      if (digit < BINS) atomicAdd(&shared().histogram[digit], 1u);
    });
    __syncthreads();

    const ChosenBin bin = choose_bin(k, above);
    bound |= Entry(bin.digit) << shift;
    above = bin.above;
    if (bin.reaching <= max_survivors) return bound;
  }
}
