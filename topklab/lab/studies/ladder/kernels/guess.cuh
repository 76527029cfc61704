// A bound from a sample. It may be wrong, but counting its survivors shows that.
#pragma once
#include "radix_select.cuh"

// If one element in 60 is sampled, about 60 r elements of the row reach the sample's r-th best. The host chooses r so
// that fewer than k are very unlikely.
TOPKLAB_DEVICE Entry guess_bound(const Segment& segment, const Settings& settings) {
  TOPKLAB_PHASE("sample");
  const Entry best = Sample<Segment, THREADS>(segment, settings.sample_every).best();
  Shared& memory = shared();
  return bound_from_bests(memory.ranker, memory.scratch, memory.survivors, memory.guess, best, settings.sample_rank);
}

// With fewer than k survivors the guess has dropped a winner, and with more than the buffer holds one may be lost.
// Radix select then starts over, so a failed guess costs time and never exactness. Returns the final count.
TOPKLAB_DEVICE u32 recover_if_wrong(const Segment& segment, u32 k, u32 count) {
  if (k <= count && count <= CAPACITY) return count;
  return filter_entries(segment, radix_select(segment, k, CAPACITY));
}
