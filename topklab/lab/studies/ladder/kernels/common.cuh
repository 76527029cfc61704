// What all the kernels of the ladder share. Each finds the k largest of a contiguous row of float32, in three steps:
//
//   1. Find a bound: an entry that all k winners reach, and few other elements do.
//   2. Filter the row against the bound, into a buffer of survivors in shared memory.
//   3. Rank the survivors, and write the first k.
//
// An entry is an element's ordered key above its inverted index (see topklab/keys.cuh). No two entries of a row are
// equal, so ties, NaN and signed zeros need no further thought here.
//
// Macros: BLOCK_THREADS, SHARED_BYTES (that a launch provides).
#pragma once
#include "topklab/block_scan.cuh"
#include "topklab/bound.cuh"
#include "topklab/filter.cuh"
#include "topklab/layout.cuh"

using namespace topklab;

constexpr int THREADS = BLOCK_THREADS;

using Entry = u64;
using Codec = EntryCodec<Entry, BITS<float>>;
using Segment = ElementSegment<Order<float32, true>, Codec, false>;
using InputRow = Row<Segment::Bits>;
using Ranker = BlockRanker<Entry, THREADS>;

constexpr int WARPS = THREADS / WARP_THREADS;
constexpr u32 CAPACITY = Ranker::MAX_ENTRIES;  // of the buffer of survivors
constexpr int DIGIT_BITS = 8;                  // as in PyTorch's radix select
constexpr int BINS = 1 << DIGIT_BITS;
// The elements that a thread loads at once. These are as many bytes as a Filter has in flight, so that the kernels
// which use either do not differ in how well they hide the memory's latency.
constexpr int ITEMS_PER_THREAD = 16;

// Every kernel takes these, and reads those that it needs.
struct Settings {
  Entry* candidates;  // k for each row and part
  u32 parts;          // of a row
  u32 sample_every;   // one element in this many is sampled
  u32 sample_rank;    // the guess is the sample_rank-th best of the threads' best samples
};

// The bin of a histogram that holds the k-th entry.
struct ChosenBin {
  u32 digit;
  u32 above;     // the entries of the row that are greater than any in the bin
  u32 reaching;  // those, and the bin's own
};

struct Shared {
  Entry survivors[CAPACITY];
  union {  // No two of these are in use at once.
    u32 histogram[BINS];
    Filter<Segment>::Queue queues[WARPS];
    Ranker::Scratch scratch;
  };
  Ranker ranker;
  u32 warp_totals[WARPS];
  ChosenBin chosen;
  Entry guess;
  u32 count;  // of the survivors, those that found no room included
};
static_assert(sizeof(Shared) <= SHARED_BYTES);

TOPKLAB_DEVICE Shared& shared() { return dynamic_shared<Shared>(); }

TOPKLAB_DEVICE Codec codec_for(const Layout& layout) { return Codec(bit_width(u32(layout.n))); }

TOPKLAB_DEVICE Segment whole(const InputRow& row, const Layout& layout) {
  return {.data = row.input, .stride = 1, .first_index = 0, .length = u32(row.length), .codec = codec_for(layout)};
}

// Read the segment once with the whole block, and call visit(entry) for each element.
template <typename Visit>
TOPKLAB_DEVICE void for_each_entry(const Segment& segment, Visit visit) {
  for_each_tile<THREADS, ITEMS_PER_THREAD>(segment, [&](const auto& entries) {
#pragma unroll
    for (const Entry entry : entries)
      if (entry != 0) visit(entry);  // A 0 stands for a position past the end.
  });
}

// The first barrier keeps the count from being cleared while a thread still reads the one before.
TOPKLAB_DEVICE void clear_survivors() {
  __syncthreads();
  if (threadIdx.x == 0) shared().count = 0;
  __syncthreads();
}

TOPKLAB_DEVICE void keep(Entry entry) {
  const u32 slot = atomicAdd(&shared().count, 1u);
  if (slot < CAPACITY) shared().survivors[slot] = entry;
}

TOPKLAB_DEVICE u32 count_survivors() {
  __syncthreads();
  return shared().count;
}

// Keep the entries that reach the bound, and return how many do.
TOPKLAB_DEVICE u32 filter_entries(const Segment& segment, Entry bound) {
  TOPKLAB_PHASE("filter");
  clear_survivors();
  for_each_entry(segment, [&](Entry entry) {
    if (entry >= bound) keep(entry);
  });
  return count_survivors();
}

// Call emit(rank, entry) for the k greatest survivors, with the bucket sort of topklab/rank.cuh.
template <typename Emit>
TOPKLAB_DEVICE void rank_survivors(u32 count, u32 k, Emit emit) {
  TOPKLAB_PHASE("rank");
  shared().ranker.prepare_and_rank(shared().survivors, count, 0, k, shared().scratch, emit);
}

// A value is read from the input again, because its key has lost a zero's sign and a NaN's payload.
TOPKLAB_DEVICE void write_winners(const Tensors& tensors, const Layout& layout, const InputRow& row, u32 count) {
  rank_survivors(count, layout.k, [&](u32 rank, Entry entry) {
    const u32 index = codec_for(layout).index(entry);
    row.write(tensors, layout, rank, row.input[index], index);
  });
}
