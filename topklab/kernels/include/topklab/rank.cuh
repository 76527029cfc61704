// Ranking a few thousand distinct entries with one block, in about linear time whatever their values.
//
// Entries are dealt into groups that lie in order, first by equal slices of their range. A crowded group is split
// again by the bits in which its entries differ. Within a small group, an entry counts those above it.
#pragma once
#include "topklab/warp.cuh"

namespace topklab {

// The lowest and highest leading word among the entries that one thread has seen.
struct Range {
  u32 low = ~0u, high = 0;

  template <typename Entry>
  TOPKLAB_DEVICE void include(Entry entry) {
    const u32 word = entry >> (BITS<Entry> - 32);
    low = min_of(low, word), high = max_of(high, word);
  }
};

// Lives in shared memory. All threads of the block call its functions together.
template <typename Entry, int THREADS>
class Ranking {
 public:
  static constexpr u32 MOST = THREADS * (sizeof(Entry) == 16 ? 4 : 8);

  // Used only inside `rank`, so it may share its memory.
  struct Scratch {
    alignas(16) Entry grouped[MOST + 2];
    u32 groups[MOST];  // per place, once a group has been split
  };

  // Comes first, with a barrier after it. Between them, the threads' ranges must cover every entry.
  TOPKLAB_DEVICE void prepare(Range range) {
    clear_buckets();
    const u32 low = __reduce_min_sync(ALL_LANES, range.low), high = __reduce_max_sync(ALL_LANES, range.high);
    if (lane_id() == 0) warp_ranges[threadIdx.x / WARP_THREADS] = {low, high};
  }

  // Call emit(rank, entry) for the `to` greatest of entries[0..count). Ranks from `from` on are exact; those below it
  // come in any order. `entries` is overwritten, and `emit` may write to it.
  template <typename Emit>
  TOPKLAB_DEVICE void rank(Entry* entries, u32 count, u32 from, u32 to, Scratch& scratch, Emit emit) {
    const Slices slices(warp_ranges[threadIdx.x % (THREADS / WARP_THREADS)]);
    for_places(count, [&](u32 i) { atomicAdd(&ends()[slices.bucket(entries[i])], 1); });
    if (threadIdx.x == 0) scratch.grouped[count] = 0;
    const bool any_crowded = place_buckets(from, to);
    for_places(count, [&](u32 i) { scratch.grouped[atomicAdd(&ends()[slices.bucket(entries[i])], 1)] = entries[i]; });
    __syncthreads();
    if (any_crowded) {
      for_places(count, [&](u32 i) { scratch.groups[i] = group_in(slices.bucket(scratch.grouped[i])).bounds; });
      while (split_crowded(entries, count, from, to, scratch)) {
      }
    }
    for_places(min_of(count, to + CROWD), [&](u32 i) {
      const Entry entry = scratch.grouped[i];
      if (i + CROWD <= from) return emit(i, entry);  // a group that reaches `from` is not crowded
      const Group group = any_crowded ? Group{scratch.groups[i]} : group_in(slices.bucket(entry));
      const u32 rank = group.meets(from, to) ? rank_in(group, entry, scratch) : i;
      if (rank < to) emit(rank, entry);
    });
  }

  // All steps at once, for entries that are in shared memory already. Needs a barrier before and after.
  template <typename Emit>
  TOPKLAB_DEVICE void survey_and_rank(Entry* entries, u32 count, u32 from, u32 to, Scratch& scratch, Emit emit) {
    survey(entries, count);
    rank(entries, count, from, to, scratch, emit);
  }

  // `prepare` with its barrier.
  TOPKLAB_DEVICE void survey(const Entry* entries, u32 count) {
    Range range;
    for_places(count, [&](u32 i) { range.include(entries[i]); });
    prepare(range);
    __syncthreads();
  }

 private:
  static constexpr u32 BUCKETS = 4 * THREADS;
  // Counting through a group of this size takes about as long as another split. A split resolves at least 4 bits.
  static constexpr u32 CROWD = 64;

  uint4 buckets[1 + THREADS];  // first sizes, then first places, then ends; before them stands a 0
  uint2 warp_ranges[THREADS / WARP_THREADS];
  u32 warp_sums[WARP_THREADS];
  u32 differing_bits[MOST / CROWD];  // per crowded group

  struct Group {  // the places first..end-1
    u32 bounds;

    TOPKLAB_DEVICE u32 first() const { return bounds & 0xffff; }
    TOPKLAB_DEVICE u32 end() const { return bounds >> 16; }
    TOPKLAB_DEVICE bool meets(u32 from, u32 to) const { return first() < to && end() > from; }
    TOPKLAB_DEVICE bool crowded(u32 from, u32 to) const { return end() - first() > CROWD && meets(from, to); }
  };

  struct Slices {  // of the range, one per bucket, the highest first
    u32 high, shift;

    TOPKLAB_DEVICE explicit Slices(uint2 of_warp) : high(__reduce_max_sync(ALL_LANES, of_warp.y)) {
      shift = 32 + bit_width(high - __reduce_min_sync(ALL_LANES, of_warp.x)) - bit_width(BUCKETS - 1);
    }
    TOPKLAB_DEVICE u32 bucket(Entry entry) const {
      const u64 leading = entry >> (BITS<Entry> - 64);
      return (u64(high - u32(leading >> 32)) << 32 | ~u32(leading)) >> shift;
    }
  };

  template <typename Body>
  static TOPKLAB_DEVICE void for_places(u32 count, Body body) {
#pragma unroll 1
    for (u32 i = threadIdx.x; i < count; i += THREADS) body(i);
  }

  TOPKLAB_DEVICE u32* ends() { return &buckets[1].x; }
  TOPKLAB_DEVICE Group group_in(int bucket) { return {ends()[bucket - 1] | ends()[bucket] << 16}; }
  TOPKLAB_DEVICE void clear_buckets() {
    buckets[1 + threadIdx.x] = uint4{};
    if (threadIdx.x == 0) ends()[-1] = 0;
  }

  // Turn each bucket's size into its first place, between barriers. True if a group that matters may be crowded.
  TOPKLAB_DEVICE bool place_buckets(u32 from, u32 to) {
    __syncthreads();
    const auto [a, b, c, d] = buckets[1 + threadIdx.x];
    const u32 total = a + b + c + d;
    u32 end = inclusive_scan<WARP_THREADS>(total);
    if constexpr (THREADS > WARP_THREADS) {
      if (lane_id() == WARP_THREADS - 1) warp_sums[threadIdx.x / WARP_THREADS] = end;
      __syncthreads();
      end += __reduce_add_sync(ALL_LANES, lane_id() < threadIdx.x / WARP_THREADS ? warp_sums[lane_id()] : 0);
    }
    const u32 first = end - total;
    buckets[1 + threadIdx.x] = uint4{first, first + a, first + a + b, end - d};
    return __syncthreads_or(max_of(max_of(a, b), max_of(c, d)) > CROWD && first < to && end > from);
  }

  // Split every crowded group at once. Bucket p / 2 stands for place p, and a crowded group deals its entries into
  // buckets that stand for its own places alone: so one scan places them, and nothing else moves.
  TOPKLAB_DEVICE bool split_crowded(Entry* spare, u32 count, u32 from, u32 to, Scratch& scratch) {
    const auto bucket_of = [&](Entry entry, Group group) {
      const int width = bit_width((group.end() - group.first()) / 2 - 1) - 1;
      const int shift = max_of(int(differing_bits[group.first() / CROWD]) - width, 0);
      return group.first() / 2 + 1 + (u32(~entry >> shift) & ((1u << width) - 1));
    };
    __syncthreads();
    clear_buckets();
    if (threadIdx.x < MOST / CROWD) differing_bits[threadIdx.x] = 0;
    __syncthreads();
    for_places(count, [&](u32 i) {
      const Group group{scratch.groups[i]};
      if (!group.crowded(from, to)) return;
      spare[i] = scratch.grouped[i];
      atomicMax(&differing_bits[group.first() / CROWD], bit_width(spare[i] ^ scratch.grouped[group.first()]));
    });
    __syncthreads();
    for_places(count, [&](u32 i) {
      const Group group{scratch.groups[i]};
      atomicAdd(&ends()[group.crowded(from, to) ? bucket_of(spare[i], group) : i / 2], 1);
    });
    place_buckets(from, to);
    for_places(count, [&](u32 i) {
      const Group group{scratch.groups[i]};
      const u32 place = atomicAdd(&ends()[group.crowded(from, to) ? bucket_of(spare[i], group) : i / 2], 1);
      if (group.crowded(from, to)) scratch.grouped[place] = spare[i];
    });
    __syncthreads();
    bool still_crowded = false;
    for_places(count, [&](u32 i) {
      const Group group{scratch.groups[i]};
      if (!group.crowded(from, to)) return;
      const Group split = group_in(bucket_of(scratch.grouped[i], group));
      scratch.groups[i] = split.bounds, still_crowded |= split.crowded(from, to);
    });
    return __syncthreads_or(still_crowded);
  }

  // Entries before a group are greater than its own and those after it less, so the count may go by aligned pairs.
  static TOPKLAB_DEVICE u32 rank_in(Group group, Entry entry, const Scratch& scratch) {
    struct alignas(16) Pair {
      Entry first, second;
    };
    u32 rank = group.first() & ~1u;
#pragma unroll 1
    for (u32 place = rank; place < group.end(); place += 2) {
      const Pair pair = *(const Pair*)&scratch.grouped[place];
      rank += (pair.first > entry) + (pair.second > entry);
    }
    return rank;
  }
};

}  // namespace topklab
