// A bound that exactly k entries of a row reach, for a k that is too large to rank in shared memory.
//
// It is a radix select on entries, by one cluster. Each read of the row counts the entries that match the prefix so far
// by their next 11 bits, and so learns those bits of the k-th. It ends as soon as all of the k-th's bin is wanted. That
// is after two or three reads, unless the k-th is among ties, which need up to three more for the index.
#pragma once
#include "chunks.cuh"
#include "topklab/block_scan.cuh"

struct RadixSelect {
  static constexpr int DIGIT_BITS = 11;
  static constexpr u32 BINS = 1 << DIGIT_BITS;
  static constexpr u32 BINS_PER_THREAD = BINS / THREADS;

  struct Bin {
    u32 number;  // 0 holds the greatest entries
    u32 before;  // entries in the bins before it
    u32 size;
  };

  u32 histogram[BINS];
  u32 warp_totals[WARPS];
  Bin chosen;

  // The object lies in shared memory. All threads of the cluster call this together.
  TOPKLAB_DEVICE Entry bound_for(Cluster cluster, const RowSegment& row, u32 k) {
    Entry prefix = 0;
    u32 wanted = k;  // of the entries that match the prefix
    int unknown_bits = Codec::KEY_SHIFT + BITS<Bits>;
    while (true) {
      const int shift = max_of(unknown_bits - DIGIT_BITS, 0);
      const u32 digits = 1u << (unknown_bits - shift);
      for (u32 bin = threadIdx.x; bin < BINS; bin += THREADS) histogram[bin] = 0;
      __syncthreads();
      every_chunk(cluster, row).for_each([&](u32 chunk, ChunkItems& items) {
#pragma unroll
        for (int item = 0; item < ChunkItems::COUNT; ++item) {
          const Entry digit = (items.entry(row, chunk, item) ^ prefix) >> shift;  // too large unless the prefix matches
          const bool exists = ChunkItems::position(chunk, lane_id(), item) < row.length;
          if (exists && digit < digits) atomicAdd(&histogram[BINS - 1 - u32(digit)], 1);
        }
      });
      const Bin bin = bin_holding(wanted, cluster);
      prefix |= Entry(BINS - 1 - bin.number) << shift;
      unknown_bits = shift;
      wanted -= bin.before;
      if (wanted == bin.size) return prefix;
    }
  }

 private:
  // Add up the histograms of all blocks, and find the bin of the wanted-th entry.
  TOPKLAB_DEVICE Bin bin_holding(u32 wanted, Cluster cluster) {
    const auto size_of = [&](u32 bin) {
      if (cluster.blocks == 1) return histogram[bin];
      u32 size = 0;
      for (u32 block = 0; block < cluster.blocks; ++block) size += *map_shared_rank(&histogram[bin], block);
      return size;
    };
    sync_row(cluster);
    const u32 first = threadIdx.x * BINS_PER_THREAD;
    u32 of_thread = 0;
    for (u32 bin = first; bin < first + BINS_PER_THREAD; ++bin) of_thread += size_of(bin);
    u32 before = block_exclusive_scan<THREADS>(of_thread, warp_totals).before;
    if (before < wanted && wanted <= before + of_thread) {
      for (u32 bin = first; before < wanted; ++bin) {
        chosen = {bin, before, size_of(bin)};
        before += chosen.size;
      }
    }
    sync_row(cluster);
    return chosen;
  }
};
