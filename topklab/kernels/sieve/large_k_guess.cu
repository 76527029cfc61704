// The guess and the filter for a large k. See large_k.cuh.
#include "large_k.cuh"
#include "topklab/bound.cuh"
#include "topklab/filter.cuh"

struct Guessing : Settings {
  u32 sample_every, sample_rank;
  u32 bins;  // per row, that the table must have cleared
};

// While one block samples, the memory would stand idle. So the launch's other blocks each fetch a piece of the row.
TOPKLAB_DEVICE void fetch_ahead(const RowElements& row, u32 piece) {
  constexpr u32 BYTES = 128 << 10, EACH = BYTES / WARPS;
  const u64 start = -u64(row.data) % 16 + u64(piece) * BYTES + threadIdx.x / WARP_THREADS * EACH;
  if (lane_id() == 0 && start + EACH <= u64(row.length) * sizeof(Bits)) prefetch_l2((const u8*)row.data + start, EACH);
}

// Take the sample, and clear the row's state.
TOPKLAB_DEVICE void guess(const Job& job, const Guessing& settings) {
  constexpr int SAMPLES_IN_FLIGHT = sizeof(Bits) == 8 ? 16 : 32;  // the whole GPU waits for this one block
  struct Shared {
    Ranking<Entry, THREADS> ranking;
    Ranking<Entry, THREADS>::Scratch scratch;
    Entry entries[THREADS], result;
  };
  if (job.part) return fetch_ahead(job.elements, job.part - 1);
  Entry bound = NO_BOUND;
  if (settings.sample_every) {
    Shared& shared = dynamic_shared<Shared>();
    const Entry best = Sample<RowElements, THREADS, SAMPLES_IN_FLIGHT>(job.elements, settings.sample_every).best();
    bound =
        bound_from_sample(shared.ranking, shared.scratch, shared.entries, shared.result, best, settings.sample_rank);
  }
  for (u32 bin = threadIdx.x; bin < settings.bins; bin += THREADS)
    settings.table[u64(job.number) * SELECT_BINS + bin] = 0;
  if (threadIdx.x == 0) job.start(bound);
}

// The blocks take a row's tiles in turn, 2^30 elements at a time, so that they share its survivors however they lie.
TOPKLAB_DEVICE void filter(const Job& job, const Guessing& settings) {
  constexpr Index MOST = 1 << 30;
  using RowFilter = Filter<RowElements, 1>;
  __shared__ RowFilter::Queue queues[WARPS];
  const RowElements& row = job.elements;
  Entry* const survivors = job.buffer(SURVIVORS);
  const u32 warp = warp_id();
  for (Index first = 0; first < row.length; first += MOST) {
    const RowElements stretch = row.slice(first, min_of(MOST, row.length - first));
    RowFilter(stretch, queues[warp], job.part * WARPS + warp, settings.parts * WARPS)
        .run(job.state.bound, [&](Entry entry) {
          if (const Index slot = atomicAdd(&job.state.survivors, 1); slot < settings.capacity) survivors[slot] = entry;
        });
  }
}

LARGE_K_KERNEL(Guessing)
