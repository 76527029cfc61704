// The same result as filter_entries, at about one compare for each element.
#pragma once
#include "common.cuh"

// A Filter loads 16 bytes at once, and compares the floats themselves with the bound's value. It makes a key and an
// entry only for the few elements that pass. See topklab/filter.cuh.
TOPKLAB_DEVICE u32 filter_values(const Segment& segment, Entry bound) {
  TOPKLAB_PHASE("filter");
  clear_survivors();
  const u32 warp = warp_id();
  Filter<Segment>(segment, shared().queues[warp], warp, WARPS).run(bound, [](Entry entry) { keep(entry); });
  return count_survivors();
}
