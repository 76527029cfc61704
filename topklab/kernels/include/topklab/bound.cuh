// Guessing, from a sample, a bound that all k winners reach and little else does.
#pragma once
#include "topklab/rank.cuh"
#include "topklab/segment.cuh"

namespace topklab {

// The sample is one run of this many neighbours out of `every` runs. Neighbours go to different threads, so a sorted
// row gives as good a guess as a shuffled one; `every` is odd, so no power-of-two pattern hides from it.
constexpr u32 SAMPLE_RUN = 16;

// The best entry in this thread's share of the sample; 0 if it has none. `meanwhile` runs with the first loads in
// flight.
template <int THREADS, typename Segment, typename Meanwhile>
TOPKLAB_DEVICE auto best_of_sample(const Segment& segment, u32 every, Meanwhile meanwhile) {
  using Index = typename Segment::Index;
  constexpr int IN_FLIGHT = sizeof(typename Segment::Bits) > 4 ? 4 : 8;
  const Index step = Index(THREADS) * every;
  const Index start = (threadIdx.x / SAMPLE_RUN * Index(every) + every / 2) * SAMPLE_RUN + threadIdx.x % SAMPLE_RUN;
  typename Segment::Key best = 0;
  Index best_position = start, position = start;
  do {
    typename Segment::Bits loaded[IN_FLIGHT];
#pragma unroll
    for (int j = 0; j < IN_FLIGHT; ++j)
      if (position + j * step < segment.length) loaded[j] = *segment.address(position + j * step);
    if (position == start) meanwhile();
#pragma unroll
    for (int j = 0; j < IN_FLIGHT; ++j, position += step)
      if (position < segment.length && segment.key(loaded[j]) > best)
        best = segment.key(loaded[j]), best_position = position;
  } while (position < segment.length);
  return start < segment.length ? segment.entry(best, best_position) : 0;
}

// The `rank`-th greatest of the threads' entries, through the shared variable `result`. That many elements reach it, so
// it is a certain bound for k <= rank. NO_BOUND if fewer threads have an entry.
template <typename Entry, int THREADS, int EACH>
TOPKLAB_DEVICE Entry bound_from_sample(Ranking<Entry, THREADS, EACH>& ranking, Entry mine, u32 rank, Entry& result) {
  // Ranking needs distinct items. Should a stand-in equal a real entry, a rank is skipped and the result stays.
  const Entry items[1] = {mine ? mine : Entry(threadIdx.x)};
  u32 ranks[1];
  if (threadIdx.x == 0) result = NO_BOUND;
  ranking.rank(items, THREADS, rank - 1, rank, ranks);
  if (mine && ranks[0] == rank - 1) result = mine;
  __syncthreads();
  return result;
}

}  // namespace topklab
