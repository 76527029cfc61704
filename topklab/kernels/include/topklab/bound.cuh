// Guessing, from a sample, a bound that all k winners reach and little else does.
#pragma once
#include "topklab/rank.cuh"
#include "topklab/segment.cuh"

namespace topklab {

// The sample is one run of this many neighbours out of `every` runs. Neighbours go to different threads, so a sorted
// row gives as good a guess as a shuffled one; `every` is odd, so no power-of-two pattern hides from it.
constexpr u32 SAMPLE_RUN = 16;

// A thread's share of the sample. Making it starts the first loads.
template <typename Segment, int THREADS, int IN_FLIGHT = sizeof(typename Segment::Bits) == 16 ? 4 : 8>
class Sample {
  using Bits = typename Segment::Bits;
  using Entry = typename Segment::Entry;
  using Index = typename Segment::Index;

  const Segment& segment;
  const Index start, step;
  Bits loaded[IN_FLIGHT];

  TOPKLAB_DEVICE void load(Index position) {
    const Bits* at = segment.address(position);
    const Index left = position < segment.length ? segment.length - position : 0;
#pragma unroll
    for (int j = 0; j < IN_FLIGHT; ++j, at += segment.offset(step))
      loaded[j] = j * step < left ? load_global(at) : segment.worst();
  }

 public:
  TOPKLAB_DEVICE Sample(const Segment& segment, Index every)
      : segment(segment),
        start((threadIdx.x / SAMPLE_RUN * every + every / 2) * SAMPLE_RUN + threadIdx.x % SAMPLE_RUN),
        step(THREADS * every) {
    load(start);
  }

  // The best entry in the share; 0 if it is empty.
  TOPKLAB_DEVICE Entry best() {
    auto best = segment.key(segment.worst());
    u32 best_turn = 0;
    for (u32 turn = 0;;) {
#pragma unroll
      for (int j = 0; j < IN_FLIGHT; ++j, ++turn)
        if (segment.key(loaded[j]) > best) best = segment.key(loaded[j]), best_turn = turn;
      if (turn * step >= segment.length) break;
      load(start + turn * step);
    }
    return start < segment.length ? segment.entry(best, start + best_turn * step) : 0;
  }
};

// The `rank`-th greatest of the threads' entries. That many elements reach it, so it is a certain bound for k <= rank.
// NO_BOUND if fewer threads have an entry. `entries` (one per thread) and `result` are shared memory.
template <typename Entry, int THREADS>
TOPKLAB_DEVICE Entry bound_from_sample(Ranking<Entry, THREADS>& ranking,
                                       typename Ranking<Entry, THREADS>::Scratch& scratch, Entry* entries,
                                       Entry& result, Entry mine, u32 rank) {
  // Ranking needs distinct entries. Should a stand-in equal a real one, a rank is skipped and the result stays.
  Range range;
  range.include(entries[threadIdx.x] = mine ? mine : threadIdx.x);
  if (threadIdx.x == 0) result = NO_BOUND;
  ranking.prepare(range);
  __syncthreads();
  ranking.rank(entries, THREADS, rank - 1, rank, scratch, [&](u32 place, Entry entry) {
    if (place == rank - 1 && entry >= THREADS) result = entry;
  });
  __syncthreads();
  return result;
}

}  // namespace topklab
