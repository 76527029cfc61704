// LargeK's radix select. It works on the survivors if the guess held, and otherwise on the row. See large_k.cuh.
//
// It finds the threshold, which is the leading digits of the k-th entry, one digit at a time from the top. A round
// counts the next digit of the entries that start with the digits found so far, and picks the bin that holds the k-th
// entry. The digits run on from the key into the index, so ties need no special case. With k = 5 and decimal digits:
//
//   entries               91 87 76 74 72 71 40 13
//   after one digit       threshold 70: 6 entries reach it, and 3 winners are missing among 76, 74, 72 and 71
//   after two             threshold 72: 5 entries reach it
//
// If `room` is 6 or more, the select stops after the first digit, and leaves the last loser for the sort to drop.
#include "large_k.cuh"

constexpr int ITEMS_PER_THREAD = sizeof(Entry) == 16 ? 4 : 8;

struct SelectSettings : Settings {
  u32 digit;         // that this launch of select_digit finds
  u32 has_filtered;  // whether `guess` and `filter` have run
  u32 gathers;       // whether select_in_block ends with `gather`
};

// A block's histogram of one digit, in shared memory.
//
// A digit may end in high bits of the index, which all of a block's entries share. The bins in use are then a power of
// two apart, and would lie in one bank. A word of padding after every 32 bins spreads them out.
struct Histogram {
  // An extra bin for the entries that do not start with the threshold's digits. Counting them is quicker than a branch.
  static constexpr u32 IGNORED = SELECT_BINS;
  u32 counts[SELECT_BINS + SELECT_BINS / WARP_THREADS + 1];

  TOPKLAB_DEVICE u32& operator[](u32 bin) { return counts[bin + bin / WARP_THREADS]; }
};

template <typename Body>
TOPKLAB_DEVICE void for_each_bin(Body body) {
#pragma unroll
  for (u32 first = 0; first < SELECT_BINS; first += THREADS) body(first + threadIdx.x);
}

// As for_each_tile, over the block's part of the survivors if the guess held, and else of the given segment of the row.
template <typename Body>
TOPKLAB_DEVICE void for_each_source_tile(const Job& job, const RowSegment& of_row, Body body) {
  if (job.guess_held()) {
    const EntrySegment<Entry> survivors{job.buffer(SURVIVORS), u32(job.state.survivors)};
    for_each_tile<THREADS, ITEMS_PER_THREAD>(part_of(survivors, job.part, job.settings.parts), body);
  } else {
    for_each_tile<THREADS, ITEMS_PER_THREAD>(part_of(of_row, job.part, job.settings.parts), body);
  }
}

// The segment of a row in which entries from `low` to `high` can lie. Once the two have the same key, they differ only
// in their indices, and the rest of the row need not be read.
TOPKLAB_DEVICE RowSegment segment_between(const RowSegment& row, Entry low, Entry high) {
  if (Codec::key(low) != Codec::key(high)) return row;
  const Index first = row.codec.index(high);  // the greater entry has the earlier index
  const Index last = min_of(row.codec.index(low), row.length - 1);
  return row.slice(first, last + 1 - first);
}

// Whether at most `room` entries are still in the running. It uses | and & so that its loads do not wait for each other
// behind branches.
TOPKLAB_DEVICE bool select_is_done(const Job& job) {
  return (job.state.reaching <= job.settings.room) | (job.guess_held() & (job.state.survivors <= job.settings.room));
}

// How many low bits of the k-th entry are unknown before a digit is found. Digit 0 starts at the top of the key.
TOPKLAB_DEVICE int unknown_bits(u32 digit) { return Codec::KEY_SHIFT + BITS<Bits> - digit * SELECT_BITS; }
TOPKLAB_DEVICE int shift_of(u32 digit) { return max_of(unknown_bits(digit + 1), 0); }

// Count one digit of those of the block's entries that start with the threshold's digits. It ends with a barrier.
TOPKLAB_DEVICE void fill_histogram(const Job& job, u32 digit, Histogram& histogram) {
  // Those are the entries from `low` to `high`. `low` is never 0, or empty slots would be counted.
  const int shift = shift_of(digit);
  const Entry low = max_of(job.state.threshold, Entry(NO_BOUND));
  const Entry known_mask = digit > 0 ? ~Entry(0) << unknown_bits(digit) : 0;
  const Entry high = job.state.threshold | ~known_mask;
  for_each_bin([&](u32 bin) { histogram[bin] = 0; });
  __syncthreads();
  for_each_source_tile(job, segment_between(job.row, low, high), [&](const Entry(&entries)[ITEMS_PER_THREAD]) {
#pragma unroll
    for (const Entry entry : entries) {
      const bool matches = entry - low <= high - low;  // an entry below `low` wraps around, and fails too
      atomicAdd(&histogram[matches ? u32(entry >> shift) % SELECT_BINS : Histogram::IGNORED], 1);
    }
  });
  __syncthreads();
}

// Find the bin that holds the k-th entry, and append its digit to the threshold. count_of(bin) is called once for each.
template <typename CountOf>
TOPKLAB_DEVICE void choose_bin(const Job& job, u32 digit, CountOf count_of) {
  constexpr int BINS_PER_THREAD = SELECT_BINS / THREADS;
  __shared__ Index warp_totals[WARPS];
  RowState& state = job.state;

  // The threads take the bins from the top down, so an exclusive scan counts the entries in higher bins.
  const u32 top_bin = SELECT_BINS - 1 - threadIdx.x * BINS_PER_THREAD;
  const Index missing = state.missing_winners;
  Index counts[BINS_PER_THREAD];
  Index total = 0;
#pragma unroll
  for (int i = 0; i < BINS_PER_THREAD; ++i) {
    counts[i] = count_of(top_bin - i);
    total += counts[i];
  }
  Index above = block_exclusive_scan<THREADS>(total, warp_totals).before;

  // Only the thread that has the bin goes on.
  if (missing <= above || above + total < missing) return;
#pragma unroll
  for (int i = 0; i < BINS_PER_THREAD; ++i) {
    if (above < missing && missing <= above + counts[i]) {
      state.threshold |= Entry(top_bin - i) << shift_of(digit);
      state.reaching = job.winners - missing + above + counts[i];
      state.missing_winners = missing - above;
      state.finished_blocks = 0;
    }
    above += counts[i];
  }
}

// One round, by several blocks. Each adds its histogram to the row's in global memory. The last to finish chooses the
// bin, and clears that histogram for the next launch. So no block waits for another.
TOPKLAB_DEVICE void select_digit(const Job& job, const SelectSettings& settings) {
  __shared__ Histogram histogram;
  if (select_is_done(job)) return;
  TOPKLAB_PHASE("select", settings.digit);
  fill_histogram(job, settings.digit, histogram);
  Index* const row_histogram = settings.table + u64(job.row_number) * SELECT_BINS;
  for_each_bin([&](u32 bin) {
    if (histogram[bin] != 0) atomicAdd(&row_histogram[bin], Index(histogram[bin]));
  });
  __syncthreads();

  // The first fence makes this block's counts visible before it reports that it has finished. The second keeps the last
  // block from reading the others' counts too early. Between barriers, one thread's fences serve the whole block.
  bool is_last = false;
  if (threadIdx.x == 0) {
    __threadfence();
    const u32 finished_before = atomicAdd(&job.state.finished_blocks, 1);
    is_last = finished_before == settings.parts - 1;
    if (is_last) __threadfence();
  }
  if (!__syncthreads_or(is_last)) return;
  choose_bin(job, settings.digit, [&](u32 bin) { return __ldcg(&row_histogram[bin]); });
  for_each_bin([&](u32 bin) { row_histogram[bin] = 0; });
}

// Copy the entries that reach the threshold to the target, in any order. They are first packed together in shared
// memory, so that a tile takes one atomic in global memory, and its stores are coalesced.
TOPKLAB_DEVICE void gather(const Job& job, const SelectSettings& settings) {
  __shared__ Entry packed[THREADS * ITEMS_PER_THREAD];
  __shared__ u32 warp_totals[WARPS];
  __shared__ Index first_target_slot;
  RowState& state = job.state;
  if (TRACED && settings.has_filtered && job.part == 0 && threadIdx.x == 0)
    settings.trace[job.row_number].survivors = state.survivors;
  if (settings.target == SURVIVORS && job.guess_held()) return;  // the filter has put them there already

  TOPKLAB_PHASE("gather");
  const Entry threshold = max_of(state.threshold, Entry(NO_BOUND));
  for_each_source_tile(job, job.row, [&](const Entry(&entries)[ITEMS_PER_THREAD]) {
    u32 count = 0;
#pragma unroll
    for (const Entry entry : entries) count += entry >= threshold;
    auto [slot, total] = block_exclusive_scan<THREADS>(count, warp_totals);
    if (threadIdx.x == 0 && total > 0) first_target_slot = atomicAdd(&state.gathered, Index(total));
#pragma unroll
    for (const Entry entry : entries) {
      if (entry >= threshold) {
        packed[slot] = entry;
        ++slot;
      }
    }
    __syncthreads();
#pragma unroll 2
    for (u32 i = threadIdx.x; i < total; i += THREADS) job.write_to_target(first_target_slot + i, packed[i]);
  });
  job.fill_empty_slots();
}

// Where a row has only one block, that block runs all rounds and the gather in one launch. It keeps the row's state in
// shared memory meanwhile, and stores it at the end for the steps that follow.
TOPKLAB_DEVICE void select_in_block(const Job& global_job, const SelectSettings& settings) {
  __shared__ Histogram histogram;
  __shared__ RowState state;
  const Job job = global_job.with_state(state);
  if (threadIdx.x == 0 && settings.has_filtered) state = global_job.state;
  else if (threadIdx.x == 0) job.reset_state(NO_BOUND);  // `guess` was not launched
  __syncthreads();
  for (u32 digit = 0; !select_is_done(job); ++digit) {
    TOPKLAB_PHASE("select", digit);
    fill_histogram(job, digit, histogram);
    choose_bin(job, digit, [&](u32 bin) { return histogram[bin]; });
    __syncthreads();
  }
  if (settings.gathers) gather(job, settings);
  if (threadIdx.x == 0) global_job.state = state;
}

LARGE_K_KERNEL(SelectSettings)
