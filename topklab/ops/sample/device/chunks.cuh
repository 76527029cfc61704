// Reading a row in chunks: 2 KiB at fixed positions, each taken by one warp.
//
// Which lane holds which logit of a chunk, and the order in which their weights are added, never change. So a chunk's
// float sums are the same under every plan and at every alignment. twin.py lays a row out in the same way.
//
// A lane takes 16 bytes of each load:
//
//   | load 0: lane 0, lane 1, ... lane 31 | load 1: lane 0, ... | load 2 | load 3 |
#pragma once
#include "../../../kernels/sieve/rank_survivors.cuh"
#include "topklab/bound.cuh"
#include "weights.cuh"

constexpr bool ALIGNED = PLAN_ALIGNED;  // every row starts and ends on a multiple of 16 bytes

// One lane's share of a chunk. Positions past the end of the row hold -inf, whose weight is 0.
struct ChunkItems {
  static constexpr int LOADS = 4;
  static constexpr int WIDTH = 16 / sizeof(Bits);
  static constexpr int COUNT = LOADS * WIDTH;
  static constexpr u32 CHUNK_LENGTH = COUNT * WARP_THREADS;

  Vector<Bits, COUNT> items;

  static TOPKLAB_DEVICE u32 position(u32 chunk, u32 lane, u32 item) {
    return chunk * CHUNK_LENGTH + (item / WIDTH * WARP_THREADS + lane) * WIDTH + item % WIDTH;
  }

  TOPKLAB_DEVICE void load(const RowSegment& row, u32 chunk) {
    using Loaded = Vector<Bits, WIDTH>;
    const u32 first = position(chunk, lane_id(), 0);
    const Bits* const at = row.address(first);
    const int remaining = row.length - first;
    if (ALIGNED && (chunk + 1) * CHUNK_LENGTH <= row.length) {  // Only the last chunk needs the checks below.
#pragma unroll
      for (int item = 0; item < COUNT; item += WIDTH)
        items.set(item, load_global((const Loaded*)(at + position(0, 0, item))));
    } else if constexpr (ALIGNED) {
#pragma unroll
      for (int item = 0; item < COUNT; item += WIDTH) {
        const int ahead = position(0, 0, item);
        Loaded loaded = Loaded::filled(row.worst());
        if (ahead < remaining) loaded = load_global((const Loaded*)(at + ahead));
        items.set(item, loaded);
      }
    } else {
      Bits loaded[COUNT];  // There are two loops so that all loads are in flight before the first is used.
#pragma unroll
      for (int item = 0; item < COUNT; ++item) {
        const int ahead = position(0, 0, item);
        loaded[item] = ahead < remaining ? load_global(at + ahead) : row.worst();
      }
      items = {};
#pragma unroll
      for (int item = 0; item < COUNT; ++item) items.set(item, loaded[item]);
    }
  }

  TOPKLAB_DEVICE float logit(int item) const { return Ordering::value(items[item]); }

  TOPKLAB_DEVICE Entry entry(const RowSegment& row, u32 chunk, int item) const {
    return row.entry(row.key(items[item]), position(chunk, lane_id(), item));
  }

  // Replace the logits whose entries are below the bound by -inf.
  TOPKLAB_DEVICE void drop_below(Entry bound, const RowSegment& row, u32 chunk) {
    if (bound == NO_BOUND) return;
#pragma unroll
    for (int item = 0; item < COUNT; ++item)
      if (entry(row, chunk, item) < bound) items.set(item, row.worst());
  }

  // Of the whole chunk. A NaN counts as the greatest.
  TOPKLAB_DEVICE float maximum() const {
    Key best[1];
    best_of_groups<Ordering>(items, best);
    return logit_of_key(__reduce_max_sync(ALL_LANES, best[0]));
  }

  // Of this lane alone.
  TOPKLAB_DEVICE float sum_of_weights(Temperature temperature, float reference) const {
    float sum = 0;
#pragma unroll
    for (int item = 0; item < COUNT; ++item) sum += temperature.weight(logit(item), reference);
    return sum;
  }
};

TOPKLAB_DEVICE u32 chunks_in(const RowSegment& row) {
  return (row.length + ChunkItems::CHUNK_LENGTH - 1) / ChunkItems::CHUNK_LENGTH;
}

// The block of the cluster that a ChunkReader gives a chunk to.
TOPKLAB_DEVICE u32 owner_of(u32 chunk, Cluster cluster) { return chunk & (cluster.blocks - 1); }

// This warp's share of the chunks from `from` to before `to` for which is_needed(chunk). `from` must be a multiple of
// the cluster's size. The constructor starts loading the first chunk. Each later one loads while the body works on the
// one before.
template <typename IsNeeded>
class ChunkReader {
  const RowSegment& row;
  const IsNeeded is_needed;
  const u32 to;
  const u32 step;
  u32 next_chunk;
  ChunkItems next;

  TOPKLAB_DEVICE void load_first_needed_from(u32 chunk) {
    while (chunk < to && !is_needed(chunk)) chunk += step;
    next_chunk = chunk;
    if (chunk < to) next.load(row, chunk);
  }

 public:
  TOPKLAB_DEVICE ChunkReader(Cluster cluster, const RowSegment& row, u32 from, u32 to, IsNeeded is_needed)
      : row(row), is_needed(is_needed), to(to), step(WARPS * cluster.blocks) {
    load_first_needed_from(from + warp_id() * cluster.blocks + cluster.block);
  }

  // Call body(chunk, items) for each.
  template <typename Body>
  TOPKLAB_DEVICE void for_each(Body body) {
#pragma unroll 1
    while (next_chunk < to) {
      const u32 chunk = next_chunk;
      ChunkItems items = next;
      load_first_needed_from(chunk + step);
      body(chunk, items);
    }
  }
};

TOPKLAB_DEVICE auto every_chunk(Cluster cluster, const RowSegment& row) {
  return ChunkReader(cluster, row, 0, chunks_in(row), [](u32) { return true; });
}
