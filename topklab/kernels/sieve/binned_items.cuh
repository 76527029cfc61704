// The elements of a row that one thread of binned_rows.cu holds in its registers.
//
// The blocks of a cluster take the row's tiles in turn, so that they share a row of any length evenly. A block skips
// the tiles that lie past the end, and so its time follows the row's length. Each element is loaded alone, so a row may
// start anywhere.
#pragma once
#include "rank_survivors.cuh"

constexpr int ITEMS_PER_THREAD = PLAN_ITEMS_PER_THREAD;
using Mask = u32;  // bit i stands for item i

class TiledItems {
  static constexpr int TILE_ITEMS = 4;  // of each thread, in one tile
  static constexpr int TILES = ITEMS_PER_THREAD / TILE_ITEMS;

  const u32 first;  // the position at which this block's first tile starts
  const u32 step;   // from there to its next
  const u32 length;
  const bool is_read_again;

  // A row that is read only once gets streaming loads, whose lines the caches drop first.
  TOPKLAB_DEVICE Bits load_one(const Bits* at) const { return is_read_again ? load_global(at) : __ldcs(at); }

  // The same as words[item]. A run-time index would move the words to local memory, so a tree of selects picks it.
  template <int COUNT = ITEMS_PER_THREAD, int HALF = 16>
  static TOPKLAB_DEVICE Key pick(const Key* words, u32 item) {
    if constexpr (COUNT == 1) {
      return words[0];
    } else if constexpr (COUNT <= HALF) {
      return pick<COUNT, HALF / 2>(words, item);
    } else {
      const Key from_first_half = pick<HALF, HALF / 2>(words, item);
      const Key from_rest = pick<COUNT - HALF, HALF / 2>(words + HALF, item);
      return (item & HALF) ? from_rest : from_first_half;
    }
  }

 public:
  static constexpr u32 TILE_LENGTH = TILE_ITEMS * THREADS;

  Key words[ITEMS_PER_THREAD] = {};  // the elements' bits

  TOPKLAB_DEVICE TiledItems(Cluster cluster, u32 length, bool is_read_again = false)
      : first(cluster.block * TILE_LENGTH),
        step(cluster.blocks * TILE_LENGTH),
        length(length),
        is_read_again(is_read_again) {}

  TOPKLAB_DEVICE u32 position_of(u32 item) const {
    return first + threadIdx.x + item / TILE_ITEMS * step + item % TILE_ITEMS * THREADS;
  }
  TOPKLAB_DEVICE Bits pick(u32 item) const { return pick(words, item); }

  // The last tile may reach past the end. Its items there get the worst value, and rank after every real element
  // because they lie later. So they never win in a row that is longer than k.
  TOPKLAB_DEVICE void load(const RowSegment& row) {
    const Bits* at = row.address(first + threadIdx.x);
    int remaining = length - first;
#pragma unroll
    for (int item = 0; item < ITEMS_PER_THREAD; item += TILE_ITEMS) {
      if (remaining >= int(TILE_LENGTH)) {  // The common case needs no range checks.
#pragma unroll
        for (int j = 0; j < TILE_ITEMS; ++j) words[item + j] = load_one(at + row.offset(j * THREADS));
      } else if (remaining > 0) {
#pragma unroll
        for (int j = 0; j < TILE_ITEMS; ++j) {
          words[item + j] = row.worst();
          if (int(j * THREADS + threadIdx.x) < remaining) words[item + j] = load_one(at + row.offset(j * THREADS));
        }
      }
      at += row.offset(step);
      remaining -= step;
    }
  }

  // Call body(item) for each item of the tiles that start within the row.
  template <typename Body>
  TOPKLAB_DEVICE void for_each(Body body) const {
#pragma unroll
    for (int tile = 0; tile < TILES; ++tile) {
      if (first + tile * step >= length) break;
#pragma unroll
      for (int j = 0; j < TILE_ITEMS; ++j) body(tile * TILE_ITEMS + j);
    }
  }

  // The same, from the last item to the first.
  template <typename Body>
  TOPKLAB_DEVICE void for_each_backwards(Body body) const {
#pragma unroll
    for (int tile = TILES - 1; tile >= 0; --tile) {
      if (first + tile * step >= length) continue;
#pragma unroll
      for (int j = TILE_ITEMS - 1; j >= 0; --j) body(tile * TILE_ITEMS + j);
    }
  }

  // Call body(item) for each item of a mask.
  template <typename Body>
  TOPKLAB_DEVICE void for_each_in(Mask mask, Body body) const {
    for_each([&](int item) {
      if (mask & (1u << item)) body(item);
    });
  }
};
