// Finding the winners for a large k. See large_k.cuh. PLAN_STEP names the function that a build runs.
#include "large_k.cuh"
#include "topklab/bound.cuh"
#include "topklab/filter.cuh"

constexpr int GUESS_THREADS = 1024, THREADS = 256, IN_FLIGHT = 8;

// Take the sample, and clear the row's state.
TOPKLAB_DEVICE void guess(const Tensors& tensors, const Layout& layout, const Settings& settings) {
  struct Shared {
    Ranking<Entry, GUESS_THREADS, 4> ranking;
    Entry result;
  };
  const Job job = begin(tensors, layout, settings);
  RowState& state = settings.states[job.number];
  for (u32 bin = threadIdx.x; bin < BINS; bin += GUESS_THREADS) state.histogram[bin] = 0;
  Entry bound = NO_BOUND;
  if (settings.sample_every) {
    Shared& shared = dynamic_shared<Shared>();
    const RowElements row = elements_of(job.row, layout, Part(job.row.length, 0, 1), job.codec);
    const Entry best = best_of_sample<GUESS_THREADS>(row, settings.sample_every, [] {});
    bound = bound_from_sample(shared.ranking, best, settings.sample_rank, shared.result);
  }
  if (threadIdx.x != 0) return;
  state.bound = bound, state.threshold = 0, state.missing = job.winners, state.settled = job.winners == job.row.length;
  state.reserved = state.gathered = state.finished_blocks = 0;
  if (TRACED)
    settings.trace[job.number].set_bound(bound, job.codec), settings.trace[job.number].survivors = job.row.length;
}

TOPKLAB_DEVICE void filter(const Tensors& tensors, const Layout& layout, const Settings& settings) {
  __shared__ Queue<RowElements> queues[THREADS / WARP];
  const Job job = begin(tensors, layout, settings);
  RowState& state = settings.states[job.number];
  const RowElements part = elements_of(job.row, layout, Part(job.row.length, job.part, settings.parts), job.codec);
  const Survivors<Entry, Index> survivors{settings.survivors + job.number * settings.capacity, &state.reserved,
                                          &state.filled, Index(settings.capacity)};
  Filter<RowElements, 4> filter(part, queues, 0, 1, THREADS);
  if (threadIdx.x < WARP) filter.offer_edges(state.bound, survivors);
  filter.run(state.bound, survivors);
}

// Call `take` with IN_FLIGHT entries per lane at a time, 0 past the end, for all of the segment.
template <typename Segment, typename Take>
TOPKLAB_DEVICE void for_entries(const Segment& segment, Take take) {
  for (u32 first = threadIdx.x; first - lane_id() < segment.length; first += THREADS * IN_FLIGHT) {
    typename Segment::Bits loaded[IN_FLIGHT];
    Entry entries[IN_FLIGHT];
#pragma unroll
    for (int j = 0; j < IN_FLIGHT; ++j)
      if (first + j * THREADS < segment.length) loaded[j] = *segment.address(first + j * THREADS);
#pragma unroll
    for (int j = 0; j < IN_FLIGHT; ++j)
      entries[j] =
          first + j * THREADS < segment.length ? segment.entry(segment.key(loaded[j]), first + j * THREADS) : 0;
    take(entries);
  }
}

// The same for the block's part of the survivors, if they are complete and hold every winner; else of the row.
template <typename Take>
TOPKLAB_DEVICE void for_contenders(const Job& job, const Layout& layout, const Settings& settings, Take take) {
  const i64 count = settings.states[job.number].reserved;
  if (count >= job.winners && count <= settings.capacity) {
    const Part part(count, job.part, settings.parts);
    for_entries(Candidates<Entry>{settings.survivors + job.number * settings.capacity + part.first, u32(part.length)},
                take);
  } else {
    for_entries(elements_of(job.row, layout, Part(job.row.length, job.part, settings.parts), job.codec), take);
  }
}

// From the complete histogram, add to the threshold the digit of the bin that holds the k-th entry.
TOPKLAB_DEVICE void choose_digit(RowState& state, int shift) {
  constexpr int BINS_EACH = BINS / THREADS;
  __shared__ Index totals[THREADS];
  const u32 top_bin = BINS - 1 - threadIdx.x * BINS_EACH;
  const Index missing = state.missing;
  Index counts[BINS_EACH], total = 0, above = 0;
#pragma unroll
  for (int i = 0; i < BINS_EACH; ++i) total += counts[i] = __ldcg(&state.histogram[top_bin - i]);
  totals[threadIdx.x] = total;
  __syncthreads();
  if (total == 0) return;
  for (u32 thread = 0; thread < threadIdx.x; ++thread) above += totals[thread];
#pragma unroll
  for (int i = 0; i < BINS_EACH; above += counts[i++]) {
    state.histogram[top_bin - i] = 0;
    if (above < missing && missing <= above + counts[i]) {
      state.threshold |= Entry(top_bin - i) << shift;
      state.missing = missing - above, state.settled = missing == above + counts[i], state.finished_blocks = 0;
    }
  }
}

// Count the next digit of the entries that match the threshold so far. The last block to finish picks the digit.
TOPKLAB_DEVICE void narrow(const Tensors& tensors, const Layout& layout, const Settings& settings) {
  __shared__ u32 histogram[BINS];
  const Job job = begin(tensors, layout, settings);
  RowState& state = settings.states[job.number];
  if (state.settled) return;
  const int unknown_bits = Codec::KEY_SHIFT + BITS<Bits> - settings.step * DIGIT_BITS,
            shift = greater(unknown_bits - DIGIT_BITS, 0);
  const Entry threshold = state.threshold, known = settings.step ? ~Entry(0) << unknown_bits : 0;
  for (u32 bin = threadIdx.x; bin < BINS; bin += THREADS) histogram[bin] = 0;
  __syncthreads();
  for_contenders(job, layout, settings, [&](const Entry(&entries)[IN_FLIGHT]) {
#pragma unroll
    for (const Entry entry : entries)
      if (entry && (entry & known) == threshold) atomicAdd(&histogram[u32(entry >> shift) % BINS], 1);
  });
  __syncthreads();
  for (u32 bin = threadIdx.x; bin < BINS; bin += THREADS)
    if (histogram[bin]) atomicAdd(&state.histogram[bin], Index(histogram[bin]));
  __threadfence();
  __syncthreads();
  if (!__syncthreads_or(threadIdx.x == 0 && atomicAdd(&state.finished_blocks, 1) == settings.parts - 1)) return;
  __threadfence();
  choose_digit(state, shift);
}

// Move the entries that reach the threshold to the winners' buffer, or to the outputs if no order is asked for.
TOPKLAB_DEVICE void gather(const Tensors& tensors, const Layout& layout, const Settings& settings) {
  const Job job = begin(tensors, layout, settings);
  RowState& state = settings.states[job.number];
  const Entry threshold = greater(state.threshold, Entry(NO_BOUND));
  const auto put = [&](i64 slot, Entry entry) {
    if (settings.last) write_entry(tensors, layout, job.row, job.codec, slot, entry);
    else settings.winners[job.number * layout.k + slot] = entry;
  };
  for_contenders(job, layout, settings, [&](const Entry(&entries)[IN_FLIGHT]) {
    u32 hits[IN_FLIGHT], total = 0;
#pragma unroll
    for (int j = 0; j < IN_FLIGHT; ++j) total += __popc(hits[j] = __ballot_sync(ALL_LANES, entries[j] >= threshold));
    if (total == 0) return;
    Index slot = broadcast<WARP>(lane_id() == 0 ? atomicAdd(&state.gathered, Index(total)) : 0, 0);
#pragma unroll
    for (int j = 0; j < IN_FLIGHT; slot += __popc(hits[j++]))
      if (entries[j] >= threshold) put(slot + __popc(hits[j] & lanes_below()), entries[j]);
  });
  for (i64 slot = job.winners + job.part * THREADS + threadIdx.x; slot < layout.k; slot += settings.parts * THREADS)
    write_entry(tensors, layout, job.row, job.codec, slot, 0);
  if (TRACED && settings.sample_every && job.part == 0 && threadIdx.x == 0)
    settings.trace[job.number].survivors = state.reserved;
}

extern "C" __global__ void __launch_bounds__(PLAN_THREADS)
    PLAN_KERNEL(const Tensors tensors, const Layout layout, const Settings settings) {
  PLAN_STEP(tensors, layout, settings);
}
