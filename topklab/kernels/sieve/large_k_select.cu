// A radix select, over the survivors of a large k or else over the row. See large_k.cuh.
#include "large_k.cuh"

constexpr int IN_FLIGHT = sizeof(Entry) == 16 ? 4 : 8;

struct Selecting : Settings {
  u32 digit;              // which one `narrow` goes by
  u32 filtered, gathers;  // whether `filter` has run, and whether `select_alone` ends with `gather`
};

// A digit may end in index bits, which a block's entries share; padding spreads such bins over the banks. The bin
// past the last takes the entries that do not match, which is quicker than a branch.
struct Histogram {
  u32 counts[SELECT_BINS + SELECT_BINS / WARP_THREADS + 1];

  TOPKLAB_DEVICE u32& operator[](u32 bin) { return counts[bin + bin / WARP_THREADS]; }
};

template <typename Body>
TOPKLAB_DEVICE void for_bins(Body body) {
#pragma unroll
  for (u32 first = 0; first < SELECT_BINS; first += THREADS) body(first + threadIdx.x);
}

// Call `take` with the block's part of the survivors if the guess held, and else of the given stretch of the row.
template <typename Take>
TOPKLAB_DEVICE void for_contenders(const Job& job, const RowElements& stretch, Take take) {
  if (job.guess_held()) {
    const Candidates<Entry> survivors{job.buffer(SURVIVORS), u32(job.state.survivors)};
    for_entries<THREADS, IN_FLIGHT>(part_of(survivors, job.part, job.settings.parts), take);
  } else {
    for_entries<THREADS, IN_FLIGHT>(part_of(stretch, job.part, job.settings.parts), take);
  }
}

// The stretch of a row that can hold entries from `low` to `high`: all of it, unless they have one key.
TOPKLAB_DEVICE RowElements stretch_between(const RowElements& row, Entry low, Entry high) {
  if (Codec::key(low) != Codec::key(high)) return row;
  const Index first = row.codec.index(high);
  return row.slice(first, min_of(row.codec.index(low), row.length - 1) + 1 - first);
}

// Whether few enough entries reach the threshold.
TOPKLAB_DEVICE bool is_settled(const Job& job) {
  return job.state.reaching <= job.settings.room | (job.guess_held() & job.state.survivors <= job.settings.room);
}

TOPKLAB_DEVICE int unknown_bits(u32 digit) { return Codec::KEY_SHIFT + BITS<Bits> - digit * SELECT_BITS; }
TOPKLAB_DEVICE int shift_of(u32 digit) { return max_of(unknown_bits(digit + 1), 0); }

// Count a digit of the entries that match the threshold so far. Ends with a barrier.
TOPKLAB_DEVICE void count_digit(const Job& job, u32 digit, Histogram& histogram) {
  const int shift = shift_of(digit);
  const Entry low = max_of(job.state.threshold, Entry(NO_BOUND)),
              high = job.state.threshold | ~(digit ? ~Entry(0) << unknown_bits(digit) : 0);
  for_bins([&](u32 bin) { histogram[bin] = 0; });
  __syncthreads();
  for_contenders(job, stretch_between(job.elements, low, high), [&](const Entry(&entries)[IN_FLIGHT]) {
#pragma unroll
    for (const Entry entry : entries)
      atomicAdd(&histogram[entry - low <= high - low ? u32(entry >> shift) % SELECT_BINS : SELECT_BINS], 1);
  });
  __syncthreads();
}

// Add to the threshold the digit of the bin that holds the k-th entry. count_of(bin) is asked once for each.
template <typename CountOf>
TOPKLAB_DEVICE void choose_digit(const Job& job, u32 digit, CountOf count_of) {
  constexpr int BINS_EACH = SELECT_BINS / THREADS;
  __shared__ Index warp_totals[WARPS];
  RowState& state = job.state;
  const u32 top_bin = SELECT_BINS - 1 - threadIdx.x * BINS_EACH;
  const Index missing = state.missing;
  Index counts[BINS_EACH], total = 0;
#pragma unroll
  for (int i = 0; i < BINS_EACH; ++i) total += counts[i] = count_of(top_bin - i);
  Index above = block_exclusive_scan<THREADS>(total, warp_totals).before;
  if (missing <= above || above + total < missing) return;
#pragma unroll
  for (int i = 0; i < BINS_EACH; above += counts[i++]) {
    if (above < missing && missing <= above + counts[i]) {
      state.threshold |= Entry(top_bin - i) << shift_of(digit);
      state.reaching = job.winners - missing + above + counts[i];
      state.missing = missing - above, state.finished_blocks = 0;
    }
  }
}

// One digit, by several blocks. The last to finish chooses, and leaves the table clear for the next launch.
TOPKLAB_DEVICE void narrow(const Job& job, const Selecting& settings) {
  __shared__ Histogram histogram;
  if (is_settled(job)) return;
  count_digit(job, settings.digit, histogram);
  Index* const totals = settings.table + u64(job.number) * SELECT_BINS;
  for_bins([&](u32 bin) {
    if (histogram[bin]) atomicAdd(&totals[bin], Index(histogram[bin]));
  });
  __syncthreads();
  bool is_last = false;
  if (threadIdx.x == 0) {  // after the barrier, one thread's fences order the whole block's accesses
    __threadfence();
    is_last = atomicAdd(&job.state.finished_blocks, 1) == settings.parts - 1;
    if (is_last) __threadfence();
  }
  if (!__syncthreads_or(is_last)) return;
  choose_digit(job, settings.digit, [&](u32 bin) { return __ldcg(&totals[bin]); });
  for_bins([&](u32 bin) { totals[bin] = 0; });
}

// Move the entries that reach the threshold to the target, in any order.
TOPKLAB_DEVICE void gather(const Job& job, const Selecting& settings) {
  __shared__ Entry staged[THREADS * IN_FLIGHT];
  __shared__ u32 warp_totals[WARPS];
  __shared__ Index first_slot;
  RowState& state = job.state;
  if (TRACED && settings.filtered && job.part == 0 && threadIdx.x == 0)
    settings.trace[job.number].survivors = state.survivors;
  if (settings.target == SURVIVORS && job.guess_held()) return;
  const Entry threshold = max_of(state.threshold, Entry(NO_BOUND));
  for_contenders(job, job.elements, [&](const Entry(&entries)[IN_FLIGHT]) {
    u32 count = 0;
#pragma unroll
    for (const Entry entry : entries) count += entry >= threshold;
    auto [slot, total] = block_exclusive_scan<THREADS>(count, warp_totals);
    if (threadIdx.x == 0 && total) first_slot = atomicAdd(&state.gathered, Index(total));
#pragma unroll
    for (const Entry entry : entries)
      if (entry >= threshold) staged[slot++] = entry;
    __syncthreads();
#pragma unroll 2
    for (u32 i = threadIdx.x; i < total; i += THREADS) job.put(first_slot + i, staged[i]);
  });
  job.fill_empty_slots();
}

// Where a row has one block, it takes all the steps in one launch, with the row's state in shared memory.
TOPKLAB_DEVICE void select_alone(const Job& stored, const Selecting& settings) {
  __shared__ Histogram histogram;
  __shared__ RowState state;
  const Job job = stored.with(state);
  if (threadIdx.x == 0 && settings.filtered) state = stored.state;
  else if (threadIdx.x == 0) job.start(NO_BOUND);
  __syncthreads();
  for (u32 digit = 0; !is_settled(job); ++digit) {
    count_digit(job, digit, histogram);
    choose_digit(job, digit, [&](u32 bin) { return histogram[bin]; });
    __syncthreads();
  }
  if (settings.gathers) gather(job, settings);
  if (threadIdx.x == 0) stored.state = state;
}

LARGE_K_KERNEL(Selecting)
