// A block's shared memory for long rows, and the careful selection that takes over when a guess has failed.
#pragma once
#include "common.cuh"
#include "topklab/filter.cuh"
#include "topklab/rank.cuh"

constexpr int THREADS = PLAN_THREADS, WARPS = THREADS / WARP_THREADS;
constexpr bool MERGES = PLAN_MERGES;
using Segment = Conditional<MERGES, Candidates<Entry>, RowElements>;

struct Buffer {  // shapes.py's shared_bytes is an upper bound on its size
  Ranking<Entry, THREADS> ranking;
  union {
    Filter<Segment>::Queue queues[WARPS];
    Ranking<Entry, THREADS>::Scratch scratch;
  };
  Entry guess;
  u32 count;                                                 // of entries offered, which may be more than it holds
  alignas(16) Entry entries[Ranking<Entry, THREADS>::MOST];  // only the plan's capacity is allotted

  TOPKLAB_DEVICE bool append(Entry entry, u32 capacity) {
    const u32 slot = atomicAdd(&count, 1);
    if (slot < capacity) entries[slot] = entry;
    return slot < capacity;
  }
};

TOPKLAB_DEVICE Buffer& buffer() { return dynamic_shared<Buffer>(); }

// Cut a full buffer down to its k best, and return the least of them. Needs a barrier before.
__device__ __noinline__ Entry make_room(u32 k, u32 capacity) {
  Buffer& own = buffer();
  own.ranking.survey_and_rank(own.entries, capacity, k - 1, k, own.scratch,
                              [&](u32 rank, Entry entry) { own.entries[rank] = entry; });
  if (threadIdx.x == 0) own.count = k;
  __syncthreads();
  return own.entries[k - 1];
}

// Add the entries that reach the bound to the buffer, raising the bound whenever it fills. One read, on any data.
template <typename Source>
TOPKLAB_DEVICE Entry absorb(const Source& source, Entry bound, u32 k, u32 capacity) {
  constexpr int EACH = sizeof(Entry) == 16 ? 4 : 8;
  for_entries<THREADS, EACH>(source, [&](Entry(&offered)[EACH]) {
    for (;;) {
      bool turned_away = false;
#pragma unroll
      for (Entry& entry : offered) {
        if (entry < bound || buffer().append(entry, capacity)) entry = 0;
        else turned_away = true;
      }
      if (!__syncthreads_or(turned_away)) break;
      bound = make_room(k, capacity);
    }
  });
  return bound;
}
