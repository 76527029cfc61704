// Finding the winners for a large k. See large_k.cuh. PLAN_STEP names the function that a build runs.
#include "large_k.cuh"
#include "topklab/bound.cuh"
#include "topklab/filter.cuh"

constexpr int GUESS_THREADS = 512, THREADS = 256, IN_FLIGHT = 8;

// Take the sample, and clear the row's state.
TOPKLAB_DEVICE void guess(const Tensors& tensors, const Layout& layout, const Settings& settings) {
  struct Shared {
    Ranking<Entry, GUESS_THREADS> ranking;
    Ranking<Entry, GUESS_THREADS>::Scratch scratch;
    Entry entries[GUESS_THREADS], result;
  };
  const Job job = begin(tensors, layout, settings);
  RowState& state = settings.states[job.number];
  for (u32 bin = threadIdx.x; bin < BINS; bin += GUESS_THREADS) state.histogram[bin] = 0;
  Entry bound = NO_BOUND;
  if (settings.sample_every) {
    Shared& shared = dynamic_shared<Shared>();
    const RowElements row = elements_of(job.row, layout, job.codec);
    const Entry best = Sample<RowElements, GUESS_THREADS>(row, settings.sample_every).best();
    bound =
        bound_from_sample(shared.ranking, shared.scratch, shared.entries, shared.result, best, settings.sample_rank);
  }
  if (threadIdx.x != 0) return;
  state.bound = bound, state.threshold = 0, state.missing = job.winners, state.settled = job.winners == job.row.length;
  state.survivors = state.gathered = state.finished_blocks = 0;
}

// The blocks take a row's tiles in turn, 2^30 elements at a time, so that they share its survivors however they lie.
TOPKLAB_DEVICE void filter(const Tensors& tensors, const Layout& layout, const Settings& settings) {
  constexpr Index MOST = 1 << 30;
  __shared__ Filter<RowElements>::Queue queues[THREADS / WARP];
  const Job job = begin(tensors, layout, settings);
  RowState& state = settings.states[job.number];
  const RowElements row = elements_of(job.row, layout, job.codec);
  Entry* const survivors = settings.survivors + job.number * settings.capacity;
  const u32 warp = warp_id();
  for (Index first = 0; first < row.length; first += MOST) {
    const RowElements stretch = row.slice(first, lesser(MOST, row.length - first));
    Filter<RowElements>(stretch, queues[warp], job.part * (THREADS / WARP) + warp, settings.parts * (THREADS / WARP))
        .run(state.bound, [&](Entry entry) {
          if (const Index slot = atomicAdd(&state.survivors, 1); slot < settings.capacity) survivors[slot] = entry;
        });
  }
}

// Call `take` with the block's part of the survivors, if they are complete and hold every winner; else of the row.
template <typename Take>
TOPKLAB_DEVICE void for_contenders(const Job& job, const Layout& layout, const Settings& settings, Take take) {
  const i64 count = settings.states[job.number].survivors;
  if (count >= job.winners && count <= settings.capacity) {
    const Candidates<Entry> survivors{settings.survivors + job.number * settings.capacity, u32(count)};
    for_entries<THREADS, IN_FLIGHT>(part_of(survivors, job.part, settings.parts), take);
  } else {
    for_entries<THREADS, IN_FLIGHT>(part_of(elements_of(job.row, layout, job.codec), job.part, settings.parts), take);
  }
}

// From the complete histogram, add to the threshold the digit of the bin that holds the k-th entry.
TOPKLAB_DEVICE void choose_digit(RowState& state, int shift) {
  constexpr int BINS_EACH = BINS / THREADS;
  __shared__ Index warp_totals[THREADS / WARP];
  const u32 top_bin = BINS - 1 - threadIdx.x * BINS_EACH;
  const Index missing = state.missing;
  Index counts[BINS_EACH], total = 0;
#pragma unroll
  for (int i = 0; i < BINS_EACH; ++i) total += counts[i] = __ldcg(&state.histogram[top_bin - i]);
  Index above = running_sum<WARP>(total) - total;
  if (lane_id() == WARP - 1) warp_totals[threadIdx.x / WARP] = above + total;
  __syncthreads();
  if (total == 0) return;
  for (u32 warp = 0; warp < threadIdx.x / WARP; ++warp) above += warp_totals[warp];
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
  const Output output(tensors, layout, job.row, job.codec);
  const auto put = [&](i64 slot, Entry entry) {
    if (settings.last) output.write(slot, entry);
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
    output.write(slot, 0);
  if (TRACED && job.part == 0 && threadIdx.x == 0)
    settings.trace[job.number] =
        TraceRecord::of(state.bound, job.codec, settings.sample_every ? state.survivors : job.row.length);
}

extern "C" __global__ void __launch_bounds__(PLAN_THREADS)
    PLAN_KERNEL(const Tensors tensors, const Layout layout, const Settings settings) {
  PLAN_STEP(tensors, layout, settings);
}
