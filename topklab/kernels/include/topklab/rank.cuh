// Ranking a few thousand distinct entries with one block, in about linear time whatever their values.
//
// Entries are dealt into groups that lie in order, first by equal slices of their range. A crowded group is split
// again by the bits in which its entries differ. Within a small group, an entry counts those above it.
#pragma once
#include "topklab/warp.cuh"

namespace topklab {

// The sum of x over the block's threads before this one. Holds one barrier; `sums` is free after the next.
template <int THREADS>
TOPKLAB_DEVICE u32 block_sum_before(u32 x, u32* sums) {
  const u32 within_warp = running_sum<WARP>(x);
  if constexpr (THREADS == WARP) return within_warp - x;
  if (lane_id() == WARP - 1) sums[threadIdx.x / WARP] = within_warp;
  __syncthreads();
  return within_warp - x + __reduce_add_sync(ALL_LANES, lane_id() < threadIdx.x / WARP ? sums[lane_id()] : 0);
}

// Lives in shared memory. All threads call its functions together. Item j of thread t is number j * THREADS + t.
template <typename Entry, int THREADS, int EACH>
struct Ranking {
  static constexpr u32 CAPACITY = THREADS * EACH;
  // Counting through a group of this size takes about as long as another split. A split resolves at least 5 bits.
  static constexpr u32 CROWD = 48;
  static_assert(EACH % 4 == 0 && CAPACITY < 1 << 16);

  alignas(16) Entry entries[CAPACITY];
  alignas(16) u32 counters[CAPACITY + 4];
  u32 differing_bits[CAPACITY / 32];  // per crowded group
  u32 warp_low[WARP], warp_high[WARP], warp_sums[WARP];

  // Leave the `want` greatest of entries[0..count) at the front: in order if `sorted`, else with the least of them
  // last.
  TOPKLAB_DEVICE void keep_greatest(u32 count, u32 want, bool sorted) {
    Entry items[EACH];
    u32 ranks[EACH];
    for_items<EACH>(count, [&](int j) { items[j] = entries[j * THREADS + threadIdx.x]; });
    rank(items, count, sorted ? 0 : want - 1, want, ranks);
    __syncthreads();
    for_items<EACH>(count, [&](int j) {
      if (ranks[j] < want) entries[ranks[j]] = items[j];
    });
    __syncthreads();
  }

  // The place of each item in descending order: exact within from..to-1; elsewhere distinct and on the right side.
  // Overwrites `entries`.
  template <int ITEMS>
  TOPKLAB_DEVICE void rank(const Entry (&items)[ITEMS], u32 count, u32 from, u32 to, u32 (&ranks)[ITEMS]) {
    constexpr int COUNTERS_EACH = ITEMS < 4 ? 4 : ITEMS;
    Group groups[ITEMS];
    const auto matters = [&](int j) { return groups[j].first() < to && groups[j].end() > from; };
    const auto crowded = [&](int j) { return matters(j) && groups[j].size() > CROWD; };

    u32 buckets[ITEMS];
    deal_by_range<COUNTERS_EACH>(items, count, buckets, ranks);
    for (;;) {
      accumulate_counters<COUNTERS_EACH>();
      bool any_crowded = false;
      for_items<ITEMS>(count, [&](int j) {
        groups[j] = {counters[buckets[j]] | counters[buckets[j] + 1] << 16};
        if (matters(j)) entries[groups[j].first() + ranks[j]] = items[j];
        any_crowded |= crowded(j);
      });
      if (!__syncthreads_or(any_crowded)) break;

      clear_counters<COUNTERS_EACH>();
      if (threadIdx.x < CAPACITY / 32) differing_bits[threadIdx.x] = 0;
      __syncthreads();
      for_items<ITEMS>(count, [&](int j) {
        const u32 first = groups[j].first();
        if (crowded(j)) atomicMax(&differing_bits[first / 32], bit_width(items[j] ^ entries[first]));
      });
      __syncthreads();
      // A group is split within the counters of its own places, so the groups stay in order.
      for_items<ITEMS>(count, [&](int j) {
        buckets[j] = groups[j].first();
        if (crowded(j)) {
          const int width = bit_width(groups[j].size()) - 1;
          const int shift = greater(int(differing_bits[buckets[j] / 32]) - width, 0);
          buckets[j] += u32(~items[j] >> shift) & ((1u << width) - 1);
          ranks[j] = atomicAdd(&counters[buckets[j]], 1);
        } else if (ranks[j] == 0) {
          counters[buckets[j]] = groups[j].size();
        }
      });
    }

    for_items<ITEMS>(count, [&](int j) {
      if (matters(j)) ranks[j] = count_above(items[j], groups[j]);
      ranks[j] += groups[j].first();
    });
  }

 private:
  struct Group {  // the places first..end-1, packed to save registers
    u32 bounds;
    TOPKLAB_DEVICE u32 first() const { return bounds & 0xffff; }
    TOPKLAB_DEVICE u32 end() const { return bounds >> 16; }
    TOPKLAB_DEVICE u32 size() const { return end() - first(); }
  };

  template <int ITEMS, typename Body>
  static TOPKLAB_DEVICE void for_items(u32 count, Body body) {
#pragma unroll
    for (int j = 0; j < ITEMS; ++j) {
      if (j * THREADS + threadIdx.x >= count) break;
      body(j);
    }
  }

  static TOPKLAB_DEVICE u64 leading_bits(Entry entry) { return entry >> (BITS<Entry> - 64); }

  // Give each item a bucket, an equal slice of the items' range, and a slot in it.
  template <int COUNTERS_EACH, int ITEMS>
  TOPKLAB_DEVICE void deal_by_range(const Entry (&items)[ITEMS], u32 count, u32 (&buckets)[ITEMS],
                                    u32 (&slots)[ITEMS]) {
    u32 low = ~0u, high = 0;
    for_items<ITEMS>(count, [&](int j) {
      const u32 word = leading_bits(items[j]) >> 32;
      low = lesser(low, word), high = greater(high, word);
    });
    clear_counters<COUNTERS_EACH>();
    low = __reduce_min_sync(ALL_LANES, low), high = __reduce_max_sync(ALL_LANES, high);
    if (lane_id() == 0) warp_low[threadIdx.x / WARP] = low, warp_high[threadIdx.x / WARP] = high;
    __syncthreads();
    low = __reduce_min_sync(ALL_LANES, warp_low[lane_id() % (THREADS / WARP)]);
    high = __reduce_max_sync(ALL_LANES, warp_high[lane_id() % (THREADS / WARP)]);

    const u64 top = u64(high) << 32 | ~0u;
    const int shift = 32 + bit_width(high - low) - (bit_width(u32(COUNTERS_EACH * THREADS)) - 1);
    for_items<ITEMS>(count, [&](int j) {
      buckets[j] = (top - leading_bits(items[j])) >> shift;
      slots[j] = atomicAdd(&counters[buckets[j]], 1);
    });
  }

  template <int COUNTERS_EACH>
  TOPKLAB_DEVICE void clear_counters() {
#pragma unroll
    for (int j = 0; j < COUNTERS_EACH / 4; ++j) ((uint4*)counters)[j * THREADS + threadIdx.x] = uint4{};
  }

  // Turn each bucket's size into its first place.
  template <int COUNTERS_EACH>
  TOPKLAB_DEVICE void accumulate_counters() {
    __syncthreads();
    uint4* const mine = (uint4*)counters + threadIdx.x * (COUNTERS_EACH / 4);
    uint4 sizes[COUNTERS_EACH / 4];
    u32 total = 0;
#pragma unroll
    for (int j = 0; j < COUNTERS_EACH / 4; ++j) {
      sizes[j] = mine[j];
      total += sizes[j].x + sizes[j].y + sizes[j].z + sizes[j].w;
    }
    u32 place = block_sum_before<THREADS>(total, warp_sums);
#pragma unroll
    for (int j = 0; j < COUNTERS_EACH / 4; ++j) {
      const auto [x, y, z, w] = sizes[j];
      mine[j] = uint4{place, place + x, place + x + y, place + x + y + z};
      place += x + y + z + w;
    }
    if (threadIdx.x == THREADS - 1) counters[COUNTERS_EACH * THREADS] = place;
    __syncthreads();
  }

  TOPKLAB_DEVICE u32 count_above(Entry item, Group group) const {
    u32 above = 0;
#pragma unroll 1
    for (u32 at = group.first(); at < group.end(); at += 2)
      above += (entries[at] > item) + (at + 1 < group.end() && entries[at + 1] > item);
    return above;
  }
};

}  // namespace topklab
