// Rows that fit in the registers of a block or cluster, with any share of winners. binned_select.cuh finds the winners
// by a histogram, and they are sorted only if an order is asked for.
//
// The length of a ragged row is known only here, so the kernel chooses its way once it has read that:
//
//   at most k                       Every element wins.
//   up to max_alone                 Block 0 holds the row, and the other blocks of its cluster end at once.
//   what the cluster can hold       All its blocks hold the row together.
//   longer                          They stream through it, as in long_rows.cu.
#include "binned_sort.cuh"
#include "filter_long_row.cuh"
#include "tiers_schedule.cuh"

constexpr bool STREAMS = PLAN_STREAMS;  // a row may be too long to hold
constexpr bool LISTED = PLAN_LISTED;    // the blocks take the rows of a Schedule's list in turn

struct Settings {
  TraceRecord* trace;
  const Schedule* schedule;  // null unless the launch is the usual tier of several
  u32 index_bits;
  u32 log2_cluster_blocks;
  u32 max_alone;
  u32 prefetched_bytes;  // by each block
  u32 max_length;        // A longer row is left to another tier, unless it is within the schedule's border.
  u32 overlaps;          // The launch runs beside the one before it: see tiers_schedule.cuh.
  // For streaming, as in long_rows.cu.
  u32 capacity;
  u32 sample_every;
  u32 sample_rank;
};

// The loads of a row must wait for the previous kernel, and then for the row's length. A prefetch into the L2 cache
// need wait for neither, because that cache never holds stale data. The start that it reads may be stale, but then it
// only fetches the wrong part of the row.
TOPKLAB_DEVICE void prefetch_head(const Tensors& tensors, const Layout& layout, Cluster cluster, u32 bytes) {
  i64 start = 0;
#if TOPKLAB_HAS_STARTS
  start = min_of(max_of<i64>(*(const volatile PLAN_START_TYPE*)&tensors.starts[cluster.number], 0), layout.n);
#endif
  const Bits* const row = (const Bits*)tensors.input + cluster.number * layout.outer_stride;
  prefetch_share(row + start, layout.n - start, cluster.block, bytes);
}

// Sort `count` winners that lie in the bins up to the cut. The barrier also completes the block's list.
TOPKLAB_DEVICE void sort_up_to_cut_and_write(u32 count, FirstCut cut, const Output& output) {
#if PLAN_SORTS
  TOPKLAB_PHASE("rank");
  binned_memory().ranker.clear_counters();
  __syncthreads();
  sort_by_depth_and_write(Unsorted::all_of(count), cut.bins, /*first_bin=*/0, cut.bin, output);
#endif
}

TOPKLAB_DEVICE void take_whole_row(const RowSegment& row, u32 k, const Output& output) {
  TOPKLAB_PHASE("write");
  admit_next_kernel();
  const bool sorts = SORTS && row.length > 0;
  RangeSample sample;
  if (sorts) sample.load(row);
  constexpr int IN_FLIGHT = 4;
#pragma unroll 1
  for (u32 first = threadIdx.x; first < row.length; first += IN_FLIGHT * THREADS) {
    Bits bits[IN_FLIGHT] = {};  // There are two loops so that all loads are in flight before the first is used.
#pragma unroll
    for (int j = 0; j < IN_FLIGHT; ++j)
      if (NEEDS_BITS && first + j * THREADS < row.length) bits[j] = *row.address(first + j * THREADS);
#pragma unroll
    for (int j = 0; j < IN_FLIGHT; ++j) {
      const u32 position = first + j * THREADS;
      if (position >= row.length) continue;
      if constexpr (SORTS) binned_memory().entries[position] = entry_at(row, bits[j], position);
      else output.write(position, entry_at(row, bits[j], position));
    }
  }
#pragma unroll 1
  for (u32 slot = row.length + threadIdx.x; slot < k; slot += THREADS) output.write(slot, 0);
  // Every warp takes the same sample, and so finds the same bins. All elements win, so the cut is the very last bin.
  if (sorts) sort_up_to_cut_and_write(row.length, {sample.bins(row.length, row.length), Histogram::BINS}, output);
}

TOPKLAB_DEVICE void take_held_row(Cluster cluster, const RowSegment& row, u32 k, const Output& output,
                                  TraceRecord* trace) {
  constexpr u32 ELEMENTS_PER_WINNER_FOR_DEPTH = 4;
  Entry* const winners = cluster.blocks > 1 ? map_shared_rank(binned_memory().entries, 0) : binned_memory().entries;
  const FirstCut cut = select_by_bins(cluster, row, k, output, [&](u32 slot, Entry entry) {
    if constexpr (SORTS) winners[slot] = entry;
    else output.write(slot, entry);
  });
  if (SORTS && cluster.block == 0) {
    __syncthreads();
    if (!cut.was_crowded && row.length <= ELEMENTS_PER_WINNER_FOR_DEPTH * k) {
      sort_up_to_cut_and_write(k, cut, output);
    } else {
      TOPKLAB_PHASE("rank");
      sort_and_write(Unsorted::all_of(k), output);
    }
  }
  if (TRACED && cluster.block == 0 && threadIdx.x == 0) *trace = record_of(row, cut);
  if (cluster.blocks > 1) cluster_wait();
}

TOPKLAB_DEVICE void take_long_row(Cluster cluster, const RowSegment& row, u32 k, const Settings& settings,
                                  const Output& output, TraceRecord* trace) {
  if (threadIdx.x == 0) survivor_buffer().count = 0;
  const auto [bound, survivors] =
      filter_long_row(cluster, row, settings.sample_every, settings.sample_rank, settings.capacity, Unobserved());
  if (TRACED && cluster.block == 0 && threadIdx.x == 0) *trace = TraceRecord::of(bound, row.codec, survivors.total);
  rank_survivors(cluster, survivors, row, bound, k, settings.capacity, SORTS,
                 [&](u32 rank, Entry entry) { output.write(rank, entry); });
}

TOPKLAB_DEVICE void take_row(Cluster cluster, const Tensors& tensors, const Layout& layout, const Settings& settings,
                             const InputRow& input) {
  const u32 k = layout.k;
  RowSegment row = segment_of(input, layout, Codec(settings.index_bits));
  // The broadcast tells the compiler that all lanes have the same length. Otherwise every shuffle and barrier behind a
  // branch on it would be compiled with a check for divergence.
  if (!PLAIN) row.length = broadcast<WARP_THREADS>(u32(row.length), 0);
  const Output output(tensors, layout, input, row.codec);
  TraceRecord* const trace = settings.trace + input.number;
  const bool is_alone = !PLAIN && row.length <= settings.max_alone;

  if (row.length <= k) {
    if (cluster.block != 0) return;
    if (TRACED && threadIdx.x == 0) *trace = TraceRecord::of(NO_BOUND, row.codec, row.length);
    take_whole_row(row, k, output);
  } else if (!STREAMS || row.length <= cluster.blocks * THREADS * ITEMS_PER_THREAD) {
    if (is_alone && cluster.block != 0) return;
    take_held_row(Cluster{is_alone ? 0 : cluster.log2_blocks}, row, k, output, trace);
  } else {
    cluster.number = input.number;  // It seeds the sample, and a cluster of a later tier takes several rows.
    take_long_row(cluster, row, k, settings, output, trace);
  }
}

// All lanes get the same answer.
TOPKLAB_DEVICE bool is_for_this_tier(const InputRow& row, const Settings& settings) {
  if (PLAIN || __all_sync(ALL_LANES, row.length <= settings.max_length)) return true;
  return settings.schedule && __all_sync(ALL_LANES, row.length <= settings.schedule->border);
}

extern "C" __global__ void __launch_bounds__(THREADS, PLAN_MIN_BLOCKS_PER_SM)
    binned_rows(const Tensors tensors, const Layout layout, const Settings settings) {
  const Cluster cluster{CLUSTERED ? settings.log2_cluster_blocks : 0};
  const bool overlaps = !PLAIN && settings.overlaps;
  if (settings.prefetched_bytes > 0 && threadIdx.x == THREADS - 1)
    prefetch_head(tensors, layout, cluster, settings.prefetched_bytes);
  if (overlaps) start_beside_previous_kernel();
  else await_previous_kernel();

  if constexpr (LISTED) {
    const u32 listed_count = broadcast<WARP_THREADS>(settings.schedule->listed_count, 0);
    for (u32 i = blockIdx.x; i < listed_count; i += gridDim.x) {
      const InputRow input(tensors, layout, settings.schedule->listed[i]);
      if (is_for_this_tier(input, settings)) take_row(cluster, tensors, layout, settings, input);
      __syncthreads();  // The next row reuses the shared memory.
    }
  } else {
    const InputRow input(tensors, layout, cluster.number);
    if (is_for_this_tier(input, settings)) take_row(cluster, tensors, layout, settings, input);
  }
  if (overlaps && blockIdx.x == gridDim.x - 1) await_previous_kernel();
}
