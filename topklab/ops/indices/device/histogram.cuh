// A histogram that the blocks of a cluster fill separately and search together. Bin 0 holds the best elements.
#pragma once
#include "../../../kernels/sieve/rank_survivors.cuh"

// A Cluster here is either the launch's whole cluster, or one block of it alone.
constexpr u32 LOG2_CLUSTER_BLOCKS = PLAN_LOG2_CLUSTER_BLOCKS;

// The bin that holds the wanted-th best element.
struct alignas(16) Cut {
  u32 bin;
  u32 size;            // of that bin, in all blocks
  u32 before;          // the elements in the bins before it, in all blocks
  u32 earlier_blocks;  // how many of those lie in the blocks before this one
};

// It lives in shared memory, and all threads of the cluster call its functions together.
//
// Adding up whole histograms would move 4 KiB between every two blocks. So each block first sums its bins in 32 groups
// of 32. One warp then finds the group that holds the cut, and then the bin within it, and reads only 64 numbers of
// each block.
struct Histogram {
  static constexpr u32 BIN_BITS = 10;
  static constexpr u32 BINS = 1 << BIN_BITS;
  static constexpr u32 GROUPS = BINS / WARP_THREADS;

  alignas(16) u32 bins[BINS];
  u32 groups[GROUPS];
  Cut cut;

  // A barrier must follow.
  TOPKLAB_DEVICE void clear() {
#pragma unroll
    for (u32 first = 0; first < BINS / 4; first += THREADS)
      if (first + threadIdx.x < BINS / 4) ((uint4*)bins)[first + threadIdx.x] = uint4{};
  }

  // Other blocks may still be reading this histogram when it returns, until the cluster's next barrier.
  TOPKLAB_DEVICE Cut find(Cluster cluster, u32 wanted) {
    __syncthreads();
    sum_groups();
    sync_row(cluster);
    if (warp_id() == 0) {
      const Cut group = find_among(cluster, groups, wanted);
      const Cut bin = find_among(cluster, bins + group.bin * WARP_THREADS, wanted - group.before);
      const u32 number = group.bin * WARP_THREADS + bin.bin;
      if (lane_id() == 0)
        cut = {number, bin.size, group.before + bin.before, group.earlier_blocks + bin.earlier_blocks};
    }
    __syncthreads();
    return cut;
  }

 private:
  // Each thread sums four neighbouring bins, and eight neighbouring threads then add up their sums.
  TOPKLAB_DEVICE void sum_groups() {
    constexpr u32 TEAM = WARP_THREADS / 4;
    if (THREADS > BINS / 4 && warp_id() * WARP_THREADS >= BINS / 4) return;
#pragma unroll
    for (u32 first = 0; first < BINS / 4; first += THREADS) {
      const u32 quad = first + threadIdx.x;
      const uint4 sizes = ((const uint4*)bins)[quad];
      u32 total = sizes.x + sizes.y + sizes.z + sizes.w;
#pragma unroll
      for (u32 distance = 1; distance < TEAM; distance *= 2) total += shuffle_xor(total, distance);
      if (quad % TEAM == 0) groups[quad / TEAM] = total;
    }
  }

  // The cut among 32 counts, one for each lane.
  static TOPKLAB_DEVICE Cut find_among(Cluster cluster, const u32* counts, u32 wanted) {
    u32 size = 0;
    u32 in_earlier_blocks = 0;
    if (cluster.blocks == 1) {
      size = counts[lane_id()];
    } else {
#pragma unroll
      for (u32 block = 0; block < 1 << LOG2_CLUSTER_BLOCKS; ++block) {
        const u32 count = *map_shared_rank(&counts[lane_id()], block);
        size += count;
        if (block < cluster.block) in_earlier_blocks += count;
      }
    }
    const bool is_before = inclusive_scan<WARP_THREADS>(size) < wanted;
    const u32 bin = __popc(__ballot_sync(ALL_LANES, is_before));
    return {bin, broadcast<WARP_THREADS>(size, bin), __reduce_add_sync(ALL_LANES, is_before ? size : 0),
            __reduce_add_sync(ALL_LANES, is_before ? in_earlier_blocks : 0)};
  }
};
