// The top k, in any order, of a window that fits in the registers of one block or cluster.
//
// An unsorted result needs no rank for most winners. A histogram of the scores finds the bin that holds the k-th best.
// Everything in an earlier bin wins. The few elements of that bin are the candidates, and only they are ranked:
//
//   bin        0    1    2  |  3  |  4  ...         with k = 10
//   elements   1    2    5  |  4  |  9  ...
//              8 winners    | 4 candidates for the last 2 slots
//
// Ties or outliers can put more elements into that bin than are quick to rank. Then select_by_digits takes over.
#pragma once
#include "index_writer.cuh"
#include "linear_bins.cuh"

constexpr int ITEMS_PER_THREAD = PLAN_ITEMS_PER_THREAD;

// Ranking takes time in the square of the candidates. At this many, it takes about as long as select_by_digits.
constexpr u32 MAX_CANDIDATES = THREADS < 256 ? 256 : 512;

// held_bytes in plan.py must be at least the size of this. It takes the place of the sieve's buffer.
struct HeldMemory {
  Histogram histogram;
  alignas(16) Entry candidates[MAX_CANDIDATES];
  u32 candidate_count;
  u32 winner_count;
  u32 winners[THREADS * ITEMS_PER_THREAD];  // their positions; only the first k exist

  TOPKLAB_DEVICE void add_candidate(Entry entry) { candidates[atomicAdd(&candidate_count, 1)] = entry; }
};

TOPKLAB_DEVICE HeldMemory& held_memory() { return dynamic_shared<HeldMemory>(); }

// The blocks of a cluster take the window's tiles in turn, so that they share a window of any length evenly. A block
// skips the tiles that lie past the end, and so its time follows the window's length.
struct Tiles {
  static constexpr int ITEMS = 4;  // of each thread, in one tile
  static constexpr u32 LENGTH = ITEMS * THREADS;

  u32 first;  // the position at which this block's first tile starts
  u32 step;   // from there to its next

  TOPKLAB_DEVICE explicit Tiles(Cluster cluster) : first(cluster.block * LENGTH), step(cluster.blocks * LENGTH) {}

  TOPKLAB_DEVICE u32 position_of(u32 item) const {
    return first + item / ITEMS * step + item % ITEMS * THREADS + threadIdx.x;
  }

  // A position past the end gets -inf, and ranks after every real element because it lies later. The window is longer
  // than k, so it never wins.
  TOPKLAB_DEVICE void load(const RowSegment& window, Bits (&items)[ITEMS_PER_THREAD]) const {
    const Bits* at = window.address(first + threadIdx.x);
    int remaining = window.length - first;
#pragma unroll
    for (int item = 0; item < ITEMS_PER_THREAD; item += ITEMS) {
      if (remaining >= int(LENGTH)) {  // The common case needs no range checks.
#pragma unroll
        for (int j = 0; j < ITEMS; ++j) items[item + j] = __ldcs(at + j * THREADS);
      } else if (remaining > 0) {
#pragma unroll
        for (int j = 0; j < ITEMS; ++j)
          items[item + j] = j * THREADS + threadIdx.x < remaining ? __ldcs(at + j * THREADS) : window.worst();
      }
      at += step;
      remaining -= step;
    }
  }

  // Call body(item) for each item of the tiles that start within the window. The last may reach past its end.
  template <typename Body>
  TOPKLAB_DEVICE void for_each_item(u32 length, Body body) const {
#pragma unroll
    for (int tile = 0; tile < ITEMS_PER_THREAD / ITEMS; ++tile) {
      if (first + tile * step >= length) break;
#pragma unroll
      for (int j = 0; j < ITEMS; ++j) body(tile * ITEMS + j);
    }
  }

  // The same, from the last item to the first.
  template <typename Body>
  TOPKLAB_DEVICE void for_each_item_backwards(u32 length, Body body) const {
#pragma unroll
    for (int tile = ITEMS_PER_THREAD / ITEMS - 1; tile >= 0; --tile) {
      if (first + tile * step >= length) continue;
#pragma unroll
      for (int j = ITEMS - 1; j >= 0; --j) body(tile * ITEMS + j);
    }
  }

  // Read this block's tiles from memory, and call body(entry) for each element.
  template <typename Body>
  TOPKLAB_DEVICE void for_each_entry(const RowSegment& window, Body body) const {
#pragma unroll 1
    for (u32 start = first; start < window.length; start += step) {
      Entry entries[ITEMS];
      load_entries<THREADS>(window, start + threadIdx.x, entries);
#pragma unroll
      for (const Entry entry : entries)
        if (entry != 0) body(entry);
    }
  }
};

// The same as items[item]. A run-time index would move the items to local memory, so a tree of selects picks it.
template <int COUNT = ITEMS_PER_THREAD>
TOPKLAB_DEVICE Bits pick_item(const Bits* items, u32 item) {
  if constexpr (COUNT == 1) {
    return items[0];
  } else {
    const Bits from_first_half = pick_item<COUNT / 2>(items, item);
    const Bits from_second_half = pick_item<COUNT / 2>(items + COUNT / 2, item);
    return (item & (COUNT / 2)) ? from_second_half : from_first_half;
  }
}

// Fill the lists of winners and candidates by a radix select on entries, which works on any data. Each pass learns ten
// more bits of the k-th entry, until few enough elements share those bits. That takes two or three passes, or up to six
// if the k-th lies among many ties. It is kept out of line so that it takes no registers from the usual way.
__device__ __noinline__ Cut select_by_digits(u32 log2_blocks, RowSegment window, u32 k) {
  constexpr u32 LAST_BIN = Histogram::BINS - 1;
  const Cluster cluster{log2_blocks};
  const Tiles tiles(cluster);
  HeldMemory& memory = held_memory();
  Cut cut = {};
  Entry prefix = 0;
  int unknown_bits = Codec::KEY_SHIFT + BITS<Bits>;
  do {
    sync_row(cluster);
    memory.histogram.clear();
    __syncthreads();
    unknown_bits -= Histogram::BIN_BITS;
    tiles.for_each_entry(window, [&](Entry entry) {
      const Entry digit = (entry ^ prefix) >> unknown_bits;  // too large unless the prefix matches
      if (digit <= LAST_BIN) atomicAdd(&memory.histogram.bins[LAST_BIN - u32(digit)], 1);
    });
    const Cut found = memory.histogram.find(cluster, k - cut.before);
    prefix |= Entry(LAST_BIN - found.bin) << unknown_bits;
    cut = {found.bin, found.size, cut.before + found.before, cut.earlier_blocks + found.earlier_blocks};
  } while (cut.size > MAX_CANDIDATES);
  tiles.for_each_entry(window, [&](Entry entry) {
    if ((entry ^ prefix) >> unknown_bits == 0) memory.add_candidate(entry);
    else if (entry > prefix) memory.winners[atomicAdd(&memory.winner_count, 1)] = window.codec.index(entry);
  });
  return cut;
}

// Read the window, and fill this block's lists of winners and candidates. A barrier must follow.
TOPKLAB_DEVICE Cut divide_window(Cluster cluster, const RowSegment& window, u32 k) {
  HeldMemory& memory = held_memory();
  const Tiles tiles(cluster);

  TOPKLAB_PHASE("load");
  const RangeSample sample(window);
  Bits items[ITEMS_PER_THREAD] = {};
  tiles.load(window, items);
  memory.histogram.clear();
  if (threadIdx.x == 0) {
    memory.candidate_count = 0;
    memory.winner_count = 0;
  }
  __syncthreads();
  const LinearBins bins(sample.range());

  TOPKLAB_PHASE("count");
  tiles.for_each_item(window.length, [&](int item) { atomicAdd(&memory.histogram.bins[bins.of(items[item])], 1); });
  admit_next_kernel();
  const Cut cut = memory.histogram.find(cluster, k);
  if (cut.size > MAX_CANDIDATES) {
    TOPKLAB_PHASE("read again");
    return select_by_digits(cluster.log2_blocks, window, k);
  }

  TOPKLAB_PHASE("divide");
  u32 winners = 0;  // These two have a bit for each item.
  u32 winners_and_candidates = 0;
  tiles.for_each_item_backwards(window.length, [&](int item) {
    winners = bins.shift_in_is_before(winners, items[item], cut.bin);
    winners_and_candidates = bins.shift_in_is_before(winners_and_candidates, items[item], cut.bin + 1);
  });
  for_each_set_bit(winners_and_candidates ^ winners, [&](u32 item) {
    memory.add_candidate(window.entry(window.key(pick_item(items, item)), tiles.position_of(item)));
  });

  // One atomic reserves the slots of a whole warp's winners.
  const u32 end_in_warp = inclusive_scan<WARP_THREADS>(u32(__popc(winners)));
  u32 warp_start = 0;
  if (lane_id() == WARP_THREADS - 1) warp_start = atomicAdd(&memory.winner_count, end_in_warp);
  u32 slot = broadcast<WARP_THREADS>(warp_start, WARP_THREADS - 1) + end_in_warp;
  for_each_set_bit(winners, [&](u32 item) {
    --slot;
    memory.winners[slot] = tiles.position_of(item);
  });
  return cut;
}

// In block 0: add the other blocks' candidates to its own. A barrier must follow.
TOPKLAB_DEVICE void pull_candidates(Cluster cluster) {
  HeldMemory& memory = held_memory();
  for (u32 block = 1 + warp_id(); block < cluster.blocks; block += WARPS) {
    const HeldMemory& theirs = *map_shared_rank(&memory, block);
    // We do not know yet whether this slot holds a candidate, but fetching it with the count saves a round trip.
    const Entry first = theirs.candidates[lane_id()];
    const u32 count = theirs.candidate_count;
    if (lane_id() < count) memory.add_candidate(first);
#pragma unroll 1
    for (u32 i = lane_id() + WARP_THREADS; i < count; i += WARP_THREADS) memory.add_candidate(theirs.candidates[i]);
  }
}

// Fill the row's k slots. All threads of the cluster call it together. The window must be longer than k, and have at
// most ITEMS_PER_THREAD elements for each thread.
TOPKLAB_DEVICE void select_from_held(Cluster cluster, RowSegment window, u32 k, const IndexWriter& writer) {
  HeldMemory& memory = held_memory();
  window.codec = Codec(bit_width(window.length + Tiles::LENGTH));  // Entries need room for positions past the end.
  const Cut cut = divide_window(cluster, window, k);

  TOPKLAB_PHASE("write");
  sync_row(cluster);
  if (cluster.blocks > 1) {
    if (cluster.block == 0) {
      pull_candidates(cluster);
      __syncthreads();
    }
    cluster_arrive();
  }

  // The last threads rank the candidates, because the first ones may have one more winner to write.
  if (cluster.block == 0) {
#pragma unroll 1
    for (u32 i = THREADS - 1 - threadIdx.x; i < cut.size; i += THREADS) {
      const Entry entry = memory.candidates[i];
      u32 slot = cut.before;
#pragma unroll 4
      for (u32 other = 0; other < cut.size; ++other) slot += memory.candidates[other] > entry;
      if (slot < k) writer.write(slot, window.codec.index(entry));
    }
  }
  writer.write_run<THREADS>(cut.earlier_blocks, memory.winner_count, [&](u32 i) { return memory.winners[i]; });

  // A block that ended would take its shared memory with it, so all wait until block 0 has read theirs.
  if (cluster.blocks > 1) cluster_wait();
}
