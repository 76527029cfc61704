// Sorting the winners that a block has listed in its BinnedMemory, and writing them to the outputs.
#pragma once
#include "binned_select.cuh"

// The first `count` entries of the block's list. The best `winners` of them go to the ranks from `first_rank` on.
struct Unsorted {
  u32 count;
  u32 winners;
  u32 first_rank;

  static TOPKLAB_DEVICE Unsorted all_of(u32 count) { return {count, count, 0}; }
};

// The ranker slices the range that the entries span. The caller needs a barrier before it.
TOPKLAB_DEVICE void sort_and_write(Unsorted list, const Output& output) {
#if PLAN_SORTS
  BinnedMemory& memory = binned_memory();
  const auto write = [&](u32 rank, Entry entry) { output.write(list.first_rank + rank, entry); };
  memory.ranker.prepare_for(memory.entries, list.count);
  memory.ranker.rank</*WRITES=*/true>(memory.entries, list.count, 0, list.winners, memory.scratch, write);
#endif
}

// The same, for winners that are a large share of the row. Those reach down to about zero on most data, and the
// ranker's own slices would be as poor as bins of a float's leading bits. So it gets the histogram's bins in which the
// entries lie, divided more finely. That also saves it the search for the range.
//
// The caller must have cleared the ranker's counters, and needs a barrier after that.
TOPKLAB_DEVICE void sort_by_depth_and_write(Unsorted list, LinearBins bins, u32 first_bin, u32 last_bin,
                                            const Output& output) {
#if PLAN_SORTS
  BinnedMemory& memory = binned_memory();
  const float least_depth = LinearBins::start_of(first_bin);
  const u32 counters_per_depth = Ranker::COUNTERS * Histogram::BINS / (last_bin + 1 - first_bin);
  const auto counter_of = [&](Entry entry) {
    return LinearBins::bin_at(bins.depth(Ordering::bits(Codec::key(entry))) - least_depth, counters_per_depth);
  };
  const auto write = [&](u32 rank, Entry entry) { output.write(list.first_rank + rank, entry); };
  memory.ranker.rank_by</*WRITES=*/true>(counter_of, memory.entries, list.count, 0, list.winners, memory.scratch,
                                         write);
#endif
}
