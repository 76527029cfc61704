// LargeK's first two steps: `guess` finds a bound, and `filter` collects the entries that reach it. See large_k.cuh.
#include "large_k.cuh"
#include "topklab/bound.cuh"
#include "topklab/filter.cuh"

struct GuessSettings : Settings {
  u32 sample_every;   // 0 if the plan makes no guess
  u32 sample_rank;    // the guess is the sample_rank-th best of the threads' best samples
  u32 bins_to_clear;  // of the row's histogram in the table
};

// Start moving one piece of the row into the L2 cache, where the filter will find it.
TOPKLAB_DEVICE void prefetch_piece(const RowSegment& row, u32 piece) {
  constexpr u32 PIECE_BYTES = 128 << 10;
  constexpr u32 BYTES_PER_WARP = PIECE_BYTES / WARPS;
  const u64 until_aligned = -u64(row.data) % 16;
  const u64 start = until_aligned + u64(piece) * PIECE_BYTES + threadIdx.x / WARP_THREADS * BYTES_PER_WARP;
  if (lane_id() == 0 && start + BYTES_PER_WARP <= u64(row.length) * sizeof(Bits))
    prefetch_l2((const u8*)row.data + start, BYTES_PER_WARP);
}

// The row's first block makes the guess, if the plan has a sample, and clears the row's state and histogram. Memory
// would stand nearly idle meanwhile, so the row's other blocks prefetch its start.
TOPKLAB_DEVICE void guess(const Job& job, const GuessSettings& settings) {
  constexpr int SAMPLES_IN_FLIGHT = sizeof(Bits) == 8 ? 16 : 32;  // many, since the whole GPU waits for this one block
  struct Shared {
    BlockRanker<Entry, THREADS> ranker;
    BlockRanker<Entry, THREADS>::Scratch scratch;
    Entry entries[THREADS];
    Entry bound;
  };
  if (job.part > 0) {
    TOPKLAB_PHASE("prefetch");
    prefetch_piece(job.row, job.part - 1);
    return;
  }
  Entry bound = NO_BOUND;
  if (settings.sample_every != 0) {
    Shared& shared = dynamic_shared<Shared>();
    TOPKLAB_PHASE("sample");
    const Entry best = Sample<RowSegment, THREADS, SAMPLES_IN_FLIGHT>(job.row, settings.sample_every).best();
    TOPKLAB_PHASE("bound");
    bound = bound_from_bests(shared.ranker, shared.scratch, shared.entries, shared.bound, best, settings.sample_rank);
  }
  for (u32 bin = threadIdx.x; bin < settings.bins_to_clear; bin += THREADS)
    settings.table[u64(job.row_number) * SELECT_BINS + bin] = 0;
  if (threadIdx.x == 0) job.reset_state(bound);
}

// Append the row's survivors to its buffer, in any order. Those that find no room are still counted, which is how later
// steps know of an overflow.
//
// The blocks do not each take a stretch of the row. All their warps take its loads in turn, so that they share the
// survivors evenly wherever these lie.
TOPKLAB_DEVICE void filter(const Job& job, const GuessSettings& settings) {
  constexpr Index MAX_SEGMENT = 1 << 30;  // that a Filter takes
  using RowFilter = Filter<RowSegment, /*QUEUED_LOADS=*/1>;
  __shared__ RowFilter::Queue queues[WARPS];
  TOPKLAB_PHASE("filter");
  Entry* const survivors = job.buffer(SURVIVORS);
  const u32 warp = warp_id();
  const auto keep = [&](Entry entry) {
    const Index slot = atomicAdd(&job.state.survivors, 1);
    if (slot < settings.capacity) survivors[slot] = entry;
  };
  for (Index first = 0; first < job.row.length; first += MAX_SEGMENT) {
    const RowSegment segment = job.row.slice(first, min_of(MAX_SEGMENT, job.row.length - first));
    RowFilter(segment, queues[warp], job.part * WARPS + warp, settings.parts * WARPS).run(job.state.bound, keep);
  }
}

LARGE_K_KERNEL(GuessSettings)
