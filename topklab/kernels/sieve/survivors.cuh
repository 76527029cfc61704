// From the survivors in the buffers of a block or a cluster to the winners. A cluster's first block ranks them.
#pragma once
#include "buffer.cuh"

struct Cluster {
  u32 bits;  // log2 of its blocks; 0 where there is no cluster
  u32 blocks = 1u << bits, block = blockIdx.x & (blocks - 1), number = blockIdx.x >> bits;
};

TOPKLAB_DEVICE void sync_cluster() { cluster_arrive(), cluster_wait(); }

struct Tally {
  u32 total, of_block;  // in a cluster, lane b has block b's
  Entry first;          // for the cluster's first block: the slot that the thread will pull first
};

// The first block's threads form one team for each block, to pull its survivors.
struct Puller {
  u32 team, member, source;

  TOPKLAB_DEVICE explicit Puller(Cluster cluster)
      : team(THREADS >> cluster.bits),
        member(threadIdx.x & (team - 1)),
        source(threadIdx.x * cluster.blocks / THREADS) {}
};

// Wait for every block's filter. `range` covers what the thread has appended.
TOPKLAB_DEVICE Tally count_survivors(Cluster cluster, Range range) {
  Buffer& own = buffer();
  admit_next_kernel();
  if (cluster.blocks == 1) {
    own.ranking.prepare(range);
    __syncthreads();
    return {own.count};
  }
  sync_cluster();
  const u32 of_block = lane_id() < cluster.blocks ? *map_shared_rank(&own.count, lane_id()) : 0;
  // It may hold nothing, but fetching it beside the counts saves a trip.
  const Puller puller(cluster);
  const Entry first =
      cluster.block == 0 && puller.source ? map_shared_rank(own.entries, puller.source)[puller.member] : 0;
  return {__reduce_add_sync(ALL_LANES, of_block), of_block, first};
}

// In a cluster's first block: copy the others' survivors behind its own.
TOPKLAB_DEVICE void pull_survivors(Cluster cluster, Tally tally) {
  Buffer& own = buffer();
  const auto [team, member, source] = Puller(cluster);
  const u32 theirs = broadcast<WARP_THREADS>(tally.of_block, source),
            offset = broadcast<WARP_THREADS>(inclusive_scan<16>(tally.of_block), source) - theirs;
  const Entry* const entries = map_shared_rank(own.entries, source);
  Range range;
  if (member < theirs) range.include(source ? own.entries[offset + member] = tally.first : own.entries[member]);
#pragma unroll 4
  for (u32 i = member + team; i < theirs; i += team) range.include(own.entries[offset + i] = entries[i]);
  own.ranking.prepare(range);
  __syncthreads();
}

// The second read. Leaves the first block's buffer holding the winners among others, and returns how many it holds.
// Rare, so kept out of line, where it takes no registers from the filter.
__device__ __noinline__ u32 read_again(Segment segment, Entry bound, u32 k, u32 capacity, u32 block, u32 blocks) {
  Buffer& own = buffer();
  if (blocks > 1) sync_cluster();
  else __syncthreads();
  if (threadIdx.x == 0) own.count = 0;
  __syncthreads();
  bound = absorb(part_of(segment, block, blocks), bound, k, capacity);
  if (blocks > 1) {
    sync_cluster();
    for (u32 other = 1; block == 0 && other < blocks; ++other)
      bound = absorb(Candidates<Entry>{map_shared_rank(own.entries, other), *map_shared_rank(&own.count, other)}, bound,
                     k, capacity);
  }
  own.ranking.survey(own.entries, own.count);
  return own.count;
}

// Call emit(rank, entry) for the segment's k best, with entry 0 where it has too few. If fewer than k survived, or
// more than a buffer holds, the segment is read once more, with a bound that rises as it goes.
template <typename Emit>
TOPKLAB_DEVICE void rank_survivors(Cluster cluster, Tally tally, const Segment& segment, Entry bound, u32 k,
                                   u32 capacity, bool sorted, Emit emit) {
  Buffer& own = buffer();
  u32 count = tally.total;
  if (count > capacity || (count < k && bound != NO_BOUND))
    count = read_again(segment, count < k ? NO_BOUND : bound, k, capacity, cluster.block, cluster.blocks);
  else if (cluster.blocks > 1 && cluster.block == 0) pull_survivors(cluster, tally);
  if (cluster.blocks > 1) cluster_arrive();  // a block's shared memory must stay until all have read it
  if (cluster.block == 0) {
    own.ranking.rank(own.entries, count, sorted ? 0 : k - 1, k, own.scratch, emit);
#pragma unroll 1
    for (u32 rank = count + threadIdx.x; rank < k; rank += THREADS) emit(rank, 0);
  }
  if (cluster.blocks > 1) cluster_wait();
}
