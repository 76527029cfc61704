// A row's top k in order, from the sieve. The winners stay in shared memory, where `topk` would write them out.
#pragma once
#include "../../../kernels/sieve/filter_held_row.cuh"
#include "../../../kernels/sieve/filter_long_row.cuh"

constexpr int HELD_ITEMS = PLAN_HELD_ITEMS;  // for each thread; 0 if the plan never holds the row in registers
constexpr bool STREAMS = PLAN_STREAMS;       // some k is served by a guess and a streaming read

// As in the sieve's own kernels.
constexpr int MIN_BLOCKS_PER_SM = HELD_ITEMS > 0 && THREADS < 1024 ? 2 : 1024 / THREADS;

// How the sieve finds its bound for any k up to max_k.
struct Tier {
  u32 max_k;
  u32 is_held;
  u32 sample_every;
  u32 sample_rank;
};

// Start fetching the head of a row into the L2 cache, as much as the cluster's threads will ask for at first. The loads
// themselves must wait for the previous kernel and for the row's keywords. A prefetch need not, because the L2 cache
// never holds stale data.
TOPKLAB_DEVICE void prefetch_head(Cluster cluster, const RowSegment& row) {
  constexpr u32 BYTES_PER_WARP = 4096;
  const u32 skipped = -u64(row.data) % 16;
  const u64 row_bytes = u64(row.length) * sizeof(Bits);
  const u32 first = skipped + (threadIdx.x / WARP_THREADS * cluster.blocks + cluster.block) * BYTES_PER_WARP;
  if (lane_id() == 0 && first + 16 <= row_bytes)
    prefetch_l2((const char*)row.data + first, min_of<u64>(BYTES_PER_WARP, (row_bytes - first) / 16 * 16));
}

// All threads of the cluster call it together. In block 0 the result then holds the k winners, the best first.
// `observe` sees each element of the row once, in some thread of the cluster.
template <typename Observe>
TOPKLAB_DEVICE const Entry* sorted_top_k(Cluster cluster, const RowSegment& row, u32 k, Tier tier, u32 capacity,
                                         Observe observe) {
  SurvivorBuffer& buffer = survivor_buffer();
  if (threadIdx.x == 0) buffer.count = 0;
  Filtered filtered;
  if (!STREAMS || (HELD_ITEMS > 0 && tier.is_held)) {
    if constexpr (HELD_ITEMS > 0) filtered = filter_held_row<HELD_ITEMS>(cluster, row, k, capacity, observe);
  } else {
    filtered = filter_long_row(cluster, row, tier.sample_every, tier.sample_rank, capacity, observe);
  }
  rank_survivors(cluster, filtered.survivors, row, filtered.bound, k, capacity, /*sorted=*/true,
                 [&](u32 rank, Entry entry) { buffer.entries[rank] = entry; });
  __syncthreads();
  return buffer.entries;
}
