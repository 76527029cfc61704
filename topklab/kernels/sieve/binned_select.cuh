// The top k, in any order, of a row that fits in the registers of one block or cluster.
//
// Most winners need no rank. A histogram of the row finds the bin that holds the k-th best, which is called the cut.
// Everything in an earlier bin wins. The few elements of the cut are the candidates, and only they are ranked:
//
//   bin        0    1    2  |  3  |  4  ...         with k = 10
//   elements   1    2    5  |  4  |  9  ...
//              8 winners    | 4 candidates for the last 2 slots
//
// Ties or outliers can put more elements into the cut than are quick to rank. Then `refine` divides it further.
#pragma once
#include "binned_items.cuh"
#include "binned_linear.cuh"

constexpr bool SORTS = PLAN_SORTS;
constexpr bool NEEDS_BITS = SORTS || Output::HAS_VALUES;  // of a winner, besides its position

// Ranking takes time in the square of the candidates. At this many, it takes about as long as a round of `refine`.
constexpr u32 MAX_CANDIDATES = min_of(max_of(THREADS, 64), 256);

struct KeyRange {
  Key low;
  Key high;
};

struct SelectMemory {
  Histogram histogram;
  alignas(16) Entry candidates[MAX_CANDIDATES];
  KeyRange range;  // of this block's candidates, in `refine`
  LinearBins bins;
  u32 candidate_count;
  u32 winner_count;
  alignas(16) Key listed[SORTS ? 2 * Ranker::MAX_ENTRIES : 1];  // see WinnerList

  // The compiler would combine a warp's atomicAdds into one, which takes longer where a lane or two are active.
  TOPKLAB_DEVICE void add_candidate(Entry entry) { candidates[atomicInc(&candidate_count, ~0u)] = entry; }
};

// binned_bytes in sizes.py must be at least the size of this. The last array that is in use is as long as k needs.
struct BinnedMemory {
  Conditional<SORTS, Ranker, u32> ranker;
  union {
    SelectMemory select;
    Conditional<SORTS, Ranker::Scratch, u32> scratch;
  };
  alignas(16) Entry entries[1];  // the winners, if they are to be sorted
};

TOPKLAB_DEVICE BinnedMemory& binned_memory() { return dynamic_shared<BinnedMemory>(); }

// A block's winners on their way out. Their entries are made later, when every lane has a winner to work on. There are
// two arrays because one 64-bit store would need a free register beside every item.
struct WinnerList {
  Key* positions;
  Key* bits;

  TOPKLAB_DEVICE explicit WinnerList(u32 k)
      : positions(binned_memory().select.listed),
        bits(positions + (SORTS ? Ranker::MAX_ENTRIES : min_of<u32>(k, THREADS * ITEMS_PER_THREAD))) {}
};

TOPKLAB_DEVICE Entry entry_at(const RowSegment& row, Bits bits, u32 position) {
  return row.entry(row.key(bits), position);
}

// What a thread knows of its items.
struct Division {
  Mask winners;
  Mask candidates;
  Cut cut;
};

// Give every lane the range that covers those of all lanes.
TOPKLAB_DEVICE KeyRange range_of_warp(KeyRange range) {
#pragma unroll
  for (int distance = WARP_THREADS / 2; distance > 0; distance /= 2)
    range = {min_of(range.low, shuffle_xor(range.low, distance)),
             max_of(range.high, shuffle_xor(range.high, distance))};
  return range;
}

// Clear the histogram, and return the range of the words of all candidates in the cluster.
TOPKLAB_DEVICE KeyRange begin_round(Cluster cluster, const TiledItems& items, Mask candidates) {
  constexpr KeyRange EMPTY = {~Key(0), 0};
  SelectMemory& memory = binned_memory().select;
  if (threadIdx.x == 0) memory.range = EMPTY;
  KeyRange range = EMPTY;
  items.for_each_in(candidates, [&](int item) {
    range = {min_of(range.low, items.words[item]), max_of(range.high, items.words[item])};
  });
  range = range_of_warp(range);
  sync_row(cluster);  // The other blocks must have finished with the histogram.
  memory.histogram.clear();
  if (lane_id() == 0) {
    atomicMin(&memory.range.low, range.low);
    atomicMax(&memory.range.high, range.high);
  }
  sync_row(cluster);
  if (cluster.blocks == 1) return memory.range;
  return range_of_warp(lane_id() < cluster.blocks ? *map_shared_rank(&memory.range, lane_id()) : EMPTY);
}

// Divide the cut until few enough candidates are left. Each round spreads the bins over the range of the candidates'
// keys, so it works on any data. If they all tie, their positions take the place of the keys. One round is usually
// enough, and each makes the range at least 128 times narrower.
TOPKLAB_DEVICE Division refine(Cluster cluster, const RowSegment& row, u32 k, Division division) {
  Histogram& histogram = binned_memory().select.histogram;
  TiledItems items(cluster, row.length);
  items.load(row);
  items.for_each([&](int item) { items.words[item] = Ordering::key(items.words[item]); });
  do {
    KeyRange range = begin_round(cluster, items, division.candidates);
    if (range.low == range.high) {
      // Any top beyond the last position would do. With one that changes from round to round, the compiler cannot
      // compute all the new words ahead of the loop, which would spill them.
      range = {0, row.length + TiledItems::TILE_LENGTH + division.cut.bin};
      items.for_each([&](int item) { items.words[item] = range.high - items.position_of(item); });
    }
    const int shift = max_of(bit_width(Key(range.high - range.low)) - Histogram::BIN_BITS, 0);
    items.for_each_in(division.candidates,
                      [&](int item) { atomicAdd(&histogram.bins[(range.high - items.words[item]) >> shift], 1); });

    const Cut old = division.cut;
    const Cut found = histogram.find(cluster, k - old.before);
    const Key top_of_cut = range.high - (Key(found.bin) << shift);
    const Key width_of_cut = Key(1) << shift;
    Mask above = 0;
    Mask within = 0;
    items.for_each([&](int item) {
      if (items.words[item] > top_of_cut) above |= 1u << item;
      else if (top_of_cut - items.words[item] < width_of_cut) within |= 1u << item;
    });
    division.winners |= division.candidates & above;
    division.candidates &= within;
    division.cut = {found.bin, found.size, old.before + found.before, old.earlier_blocks + found.earlier_blocks};
  } while (division.cut.size > MAX_CANDIDATES);
  return division;
}

// Load the row, and count its elements by bin.
TOPKLAB_DEVICE void fill_histogram(const RowSegment& row, u32 k, TiledItems& items, const Output& output) {
  SelectMemory& memory = binned_memory().select;
  TOPKLAB_PHASE("load");
  const u32 warp = warp_id();
  const bool samples = warp == 0;
  RangeSample sample;
  if (samples) sample.load(row);
  items.load(row);
  memory.histogram.clear();
  const bool is_last_warp = warp == WARPS - 1;
  if (is_last_warp) output.prefetch(row.length);
  if (samples) {
    const LinearBins bins = sample.bins(row.length, k);
    if (lane_id() == 0) {
      memory.bins = bins;
      memory.candidate_count = 0;
      memory.winner_count = 0;
    }
  }
  __syncthreads();

  TOPKLAB_PHASE("count");
  const LinearBins bins = memory.bins;
  items.for_each([&](int item) {
    atomicAdd(&memory.histogram.bins[LinearBins::bin_at(bins.depth(items.words[item]), Histogram::BINS)], 1);
  });
}

// The masks are built by the sign trick of quick_test.cuh. The depths are computed a second time, because keeping them
// would take as many registers again.
TOPKLAB_DEVICE Division divide(const TiledItems& items, LinearBins bins, Cut cut) {
  const float start = LinearBins::start_of(cut.bin);
  const float end = LinearBins::start_of(cut.bin + 1);
  Mask before_start = 0;
  Mask before_end = 0;
  items.for_each_backwards([&](int item) {
    const float depth = bins.depth(items.words[item]);
    before_start = __funnelshift_l(bits_of_sum(depth, -start), before_start, 1);
    before_end = __funnelshift_l(bits_of_sum(depth, -end), before_end, 1);
  });
  return {before_start, before_end ^ before_start, cut};
}

// The cut, and where a warp's winners lie in its block's list.
struct Listing {
  Cut cut;
  Span<u32> stretch;
};

// Move the thread's candidates and winners to shared memory. A warp's winners come to lie next to each other.
TOPKLAB_DEVICE Listing list_items(const RowSegment& row, u32 k, const TiledItems& items, Division division) {
  BinnedMemory& memory = binned_memory();
  const u32 count = __popc(division.winners);
  const u32 size = __reduce_add_sync(ALL_LANES, count);
  u32 from = 0;
  if (WARPS > 1 && lane_id() == 0) from = atomicAdd(&memory.select.winner_count, size);
  const u32 end_in_warp = inclusive_scan<WARP_THREADS>(count);
  for_each_set_bit(division.candidates, [&](u32 item) {
    memory.select.add_candidate(entry_at(row, items.pick(item), items.position_of(item)));
  });
  if (WARPS > 1) from = broadcast<WARP_THREADS>(from, 0);
  const WinnerList list(k);
  Key* next = list.positions + from + end_in_warp - count;
  items.for_each_in(division.winners, [&](int item) {
    *next = items.position_of(item);
    if (NEEDS_BITS) next[list.bits - list.positions] = items.words[item];
    ++next;
  });
  __syncwarp();
  return {division.cut, {from, size}};
}

// It is kept out of line, and loads the row again, so that it takes no registers from the usual way.
__device__ __noinline__ Listing refine_and_list(u32 log2_blocks, RowSegment row, u32 k, Division division) {
  const Cluster cluster{CLUSTERED ? log2_blocks : 0};
  division = refine(cluster, row, k, division);
  TiledItems items(cluster, row.length);
  items.load(row);
  return list_items(row, k, items, division);
}

// Call emit(slot, entry) for the warp's stretch of the list. Neighbouring lanes get neighbouring slots.
template <typename Emit>
TOPKLAB_DEVICE void emit_listed(const RowSegment& row, u32 k, Span<u32> stretch, u32 first_slot, Emit emit) {
  constexpr int UNROLLED = 4;
  const WinnerList list(k);
  const u32 end = stretch.from + stretch.size;
#pragma unroll 1
  for (u32 first = stretch.from + lane_id(); first < end; first += UNROLLED * WARP_THREADS) {
    // There are two loops so that all loads are in flight before the first is used.
    u32 positions[UNROLLED];
    Bits bits[UNROLLED] = {};
#pragma unroll
    for (int j = 0; j < UNROLLED; ++j) {
      const u32 i = min_of(first + j * WARP_THREADS, end - 1);
      positions[j] = list.positions[i];
      if (NEEDS_BITS) bits[j] = list.bits[i];
    }
#pragma unroll
    for (int j = 0; j < UNROLLED; ++j) {
      const u32 i = first + j * WARP_THREADS;
      if (i < end) emit(first_slot + i, entry_at(row, bits[j], positions[j]));
    }
  }
}

// In block 0: add the other blocks' candidates to its own. A barrier must follow.
TOPKLAB_DEVICE void pull_candidates(Cluster cluster) {
  SelectMemory& memory = binned_memory().select;
  for (u32 block = 1 + warp_id(); block < cluster.blocks; block += WARPS) {
    const SelectMemory& theirs = *map_shared_rank(&memory, block);
    // We do not know yet whether this slot holds a candidate, but fetching it with the count saves a round trip.
    const Entry first = theirs.candidates[lane_id()];
    const u32 count = theirs.candidate_count;
    if (lane_id() < count) memory.add_candidate(first);
#pragma unroll 1
    for (u32 i = lane_id() + WARP_THREADS; i < count; i += WARP_THREADS) memory.add_candidate(theirs.candidates[i]);
  }
}

// Call emit(slot, entry) for the candidates that win. A candidate's rank is the number of greater ones. A large block
// has many more threads than candidates, so there a team counts them.
template <typename Emit>
TOPKLAB_DEVICE void emit_best_candidates(Cut cut, u32 k, Emit emit) {
  constexpr u32 TEAM = THREADS >= 512 ? 8 : THREADS >= 128 ? 4 : 1;
  const Entry* const candidates = binned_memory().select.candidates;
  const u32 member = threadIdx.x % TEAM;
#pragma unroll 1
  for (u32 first = warp_id() * (WARP_THREADS / TEAM); first < cut.size; first += THREADS / TEAM) {
    const u32 mine = first + lane_id() / TEAM;
    const Entry entry = candidates[min_of(mine, cut.size - 1)];
    u32 greater = 0;
#pragma unroll 2
    for (u32 other = member; other < cut.size; other += TEAM) greater += candidates[other] > entry;
    const u32 slot = cut.before + team_sum<TEAM>(greater);
    if (member == 0 && mine < cut.size && slot < k) emit(slot, entry);
  }
}

// The bins of the first histogram, and its cut.
struct FirstCut {
  LinearBins bins;
  u32 bin;
  bool was_crowded;
};

// In a trace, the survivors are the elements up to the first cut, and the bound is the least of their keys.
TOPKLAB_DEVICE TraceRecord record_of(const RowSegment& row, FirstCut cut) {
  TraceRecord record = {~0ull, TraceRecord::ALL_TIES, 0};
  for (u32 position = 0; position < row.length; ++position) {
    const Bits bits = *row.address(position);
    if (cut.bins.depth(bits) >= LinearBins::start_of(cut.bin + 1)) continue;
    record.key = min_of<u64>(record.key, Ordering::key(bits));
    ++record.survivors;
  }
  return record;
}

// Call emit(slot, entry) for each of the k winners, from any block of the cluster. All its threads call this together.
// The row must be longer than k, and have at most ITEMS_PER_THREAD elements for each thread.
//
// If the cluster has several blocks, the caller must end with cluster_wait. A block that ended sooner would take its
// shared memory with it, while block 0 is still reading it.
template <typename Emit>
TOPKLAB_DEVICE FirstCut select_by_bins(Cluster cluster, const RowSegment& row, u32 k, const Output& output, Emit emit) {
  SelectMemory& memory = binned_memory().select;
  TiledItems items(cluster, row.length);
  fill_histogram(row, k, items, output);
  admit_next_kernel();
  TOPKLAB_PHASE("cut");
  const Cut cut = memory.histogram.find(cluster, k);
  const FirstCut first_cut = {memory.bins, cut.bin, cut.size > MAX_CANDIDATES};

  TOPKLAB_PHASE("divide");
  const Division division = divide(items, first_cut.bins, cut);
  if (first_cut.was_crowded) TOPKLAB_PHASE("refine");
  const Listing listing = first_cut.was_crowded ? refine_and_list(cluster.log2_blocks, row, k, division)
                                                : list_items(row, k, items, division);
  if (!SORTS && cluster.blocks > 1) cluster_arrive();

  TOPKLAB_PHASE("winners");
  emit_listed(row, k, listing.stretch, listing.cut.earlier_blocks, emit);

  TOPKLAB_PHASE("candidates");
  if (cluster.blocks > 1) {
    if (SORTS) cluster_arrive_after_remote_stores();
    cluster_wait();
    if (cluster.block == 0) pull_candidates(cluster);
  }
  __syncthreads();
  if (cluster.blocks > 1) cluster_arrive();
  if (cluster.block == 0) emit_best_candidates(listing.cut, k, emit);
  return first_cut;
}
