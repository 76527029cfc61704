// Finding the winners for a large k. See large_k.cuh.
#include "large_k.cuh"
#include "topklab/bound.cuh"
#include "topklab/filter.cuh"

constexpr int IN_FLIGHT = sizeof(Entry) == 16 ? 4 : 8;

struct Selecting : Settings {
  u32 sample_every, sample_rank;
  u32 digit;  // which one this launch narrows by
};

template <typename Body>
TOPKLAB_DEVICE void for_bins(Body body) {
#pragma unroll
  for (u32 first = 0; first < SELECT_BINS; first += THREADS) body(first + threadIdx.x);
}

// While one block samples, the memory would stand idle. So the launch's other blocks each fetch a piece of the row.
TOPKLAB_DEVICE void fetch_ahead(const RowElements& row, u32 piece) {
  constexpr u32 BYTES = 128 << 10, EACH = BYTES / WARPS;
  const u64 start = -u64(row.data) % 16 + u64(piece) * BYTES + threadIdx.x / WARP * EACH;
  if (lane_id() == 0 && start + EACH <= u64(row.length) * sizeof(Bits)) prefetch((const u8*)row.data + start, EACH);
}

// Take the sample, and clear the row's state.
TOPKLAB_DEVICE void guess(const Job& job, const Selecting& settings) {
  constexpr int SAMPLES_IN_FLIGHT = sizeof(Bits) == 8 ? 16 : 32;  // the whole GPU waits for this one block
  struct Shared {
    Ranking<Entry, THREADS> ranking;
    Ranking<Entry, THREADS>::Scratch scratch;
    Entry entries[THREADS], result;
  };
  if (job.part) return fetch_ahead(job.elements, job.part - 1);
  RowState& state = job.state;
  Entry bound = NO_BOUND;
  if (settings.sample_every) {
    Shared& shared = dynamic_shared<Shared>();
    const Entry best = Sample<RowElements, THREADS, SAMPLES_IN_FLIGHT>(job.elements, settings.sample_every).best();
    bound =
        bound_from_sample(shared.ranking, shared.scratch, shared.entries, shared.result, best, settings.sample_rank);
  }
  for_bins([&](u32 bin) { state.histogram[bin] = 0; });
  if (threadIdx.x != 0) return;
  state.bound = bound, state.threshold = 0, state.missing = job.winners;
  state.reaching = job.row.length, state.settled = job.row.length <= settings.room;
  state.survivors = state.gathered = state.finished_blocks = 0;
  if (TRACED) settings.trace[job.number] = TraceRecord::of(bound, job.elements.codec, job.row.length);
}

// The blocks take a row's tiles in turn, 2^30 elements at a time, so that they share its survivors however they lie.
TOPKLAB_DEVICE void filter(const Job& job, const Selecting& settings) {
  constexpr Index MOST = 1 << 30;
  using RowFilter = Filter<RowElements, 1>;
  __shared__ RowFilter::Queue queues[WARPS];
  const RowElements& row = job.elements;
  Entry* const survivors = job.buffer(SURVIVORS);
  const u32 warp = warp_id();
  for (Index first = 0; first < row.length; first += MOST) {
    const RowElements stretch = row.slice(first, lesser(MOST, row.length - first));
    RowFilter(stretch, queues[warp], job.part * WARPS + warp, settings.parts * WARPS)
        .run(job.state.bound, [&](Entry entry) {
          if (const Index slot = atomicAdd(&job.state.survivors, 1); slot < settings.capacity) survivors[slot] = entry;
        });
  }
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
  return row.slice(first, lesser(row.codec.index(low), row.length - 1) + 1 - first);
}

// From the complete histogram, add to the threshold the digit of the bin that holds the k-th entry.
TOPKLAB_DEVICE void choose_digit(const Job& job, int shift) {
  constexpr int BINS_EACH = SELECT_BINS / THREADS;
  __shared__ Index warp_totals[WARPS];
  RowState& state = job.state;
  const u32 top_bin = SELECT_BINS - 1 - threadIdx.x * BINS_EACH;
  const Index missing = state.missing;
  Index counts[BINS_EACH], total = 0;
#pragma unroll
  for (int i = 0; i < BINS_EACH; ++i) total += counts[i] = __ldcg(&state.histogram[top_bin - i]);
  Index above = block_sums<THREADS>(total, warp_totals).before;
  if (total == 0) return;
#pragma unroll
  for (int i = 0; i < BINS_EACH; above += counts[i++]) {
    state.histogram[top_bin - i] = 0;
    if (above < missing && missing <= above + counts[i]) {
      state.threshold |= Entry(top_bin - i) << shift;
      state.reaching = job.winners - missing + above + counts[i];
      state.missing = missing - above, state.settled = state.reaching <= job.settings.room, state.finished_blocks = 0;
    }
  }
}

// Count the next digit of the entries that match the threshold so far. The last block to finish picks the digit.
TOPKLAB_DEVICE void narrow(const Job& job, const Selecting& settings) {
  // A digit may end in index bits, which a block's entries share; padding spreads such bins over the banks. The bin
  // past the last takes the entries that do not match, which is quicker than a branch.
  __shared__ u32 histogram[SELECT_BINS + SELECT_BINS / WARP + 1];
  const auto count_of = [&](u32 bin) -> u32& { return histogram[bin + bin / WARP]; };
  RowState& state = job.state;
  if (state.settled | (job.guess_held() & state.survivors <= settings.room)) return;
  const int unknown_bits = Codec::KEY_SHIFT + BITS<Bits> - settings.digit * SELECT_BITS,
            shift = greater(unknown_bits - SELECT_BITS, 0);
  const Entry low = greater(state.threshold, Entry(NO_BOUND)),
              high = state.threshold | ~(settings.digit ? ~Entry(0) << unknown_bits : 0);
  for_bins([&](u32 bin) { count_of(bin) = 0; });
  __syncthreads();
  for_contenders(job, stretch_between(job.elements, low, high), [&](const Entry(&entries)[IN_FLIGHT]) {
#pragma unroll
    for (const Entry entry : entries)
      atomicAdd(&count_of(entry - low <= high - low ? u32(entry >> shift) % SELECT_BINS : SELECT_BINS), 1);
  });
  __syncthreads();
  for_bins([&](u32 bin) {
    if (count_of(bin)) atomicAdd(&state.histogram[bin], Index(count_of(bin)));
  });
  __syncthreads();
  bool is_last = false;
  if (threadIdx.x == 0) {  // after the barrier, one thread's fences order the whole block's accesses
    __threadfence();
    is_last = atomicAdd(&state.finished_blocks, 1) == settings.parts - 1;
    if (is_last) __threadfence();
  }
  if (__syncthreads_or(is_last)) choose_digit(job, shift);
}

// Move the entries that reach the threshold to the target, in any order.
TOPKLAB_DEVICE void gather(const Job& job, const Selecting& settings) {
  __shared__ Entry staged[THREADS * IN_FLIGHT];
  __shared__ u32 warp_totals[WARPS];
  __shared__ Index first_slot;
  RowState& state = job.state;
  if (TRACED && settings.sample_every && job.part == 0 && threadIdx.x == 0)
    settings.trace[job.number].survivors = state.survivors;
  if (settings.target == SURVIVORS && job.guess_held()) return;
  const Entry threshold = greater(state.threshold, Entry(NO_BOUND));
  for_contenders(job, job.elements, [&](const Entry(&entries)[IN_FLIGHT]) {
    u32 count = 0;
#pragma unroll
    for (const Entry entry : entries) count += entry >= threshold;
    auto [slot, total] = block_sums<THREADS>(count, warp_totals);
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

LARGE_K_KERNEL(Selecting)
