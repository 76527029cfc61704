// A few rows, each of which fits in the registers of one block or cluster.
//
// With so little work, memory latency sets the time, so this kernel issues all its loads of the row at once. A row that
// fits in registers needs no sample: the bound comes from the row itself. Each block takes the k-th best of its
// threads' best elements. That bound is certain for the block's part of the row, and few more than k elements of the
// part reach it.
#include "rank_survivors.cuh"
#include "thread_items.cuh"
#include "topklab/bound.cuh"

constexpr int ITEMS_PER_THREAD = PLAN_ITEMS_PER_THREAD;
constexpr int MIN_BLOCKS_PER_SM = THREADS < 1024 ? 2 : 1;

struct Settings {
  TraceRecord* trace;
  u32 index_bits;
  u32 log2_cluster_blocks;
  u32 capacity;  // of a block's buffer of survivors
  u32 sorted;
};

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS_PER_SM)
    held_rows(const Tensors tensors, const Layout layout, const Settings settings) {
  SurvivorBuffer& buffer = survivor_buffer();
  const Cluster cluster{settings.log2_cluster_blocks};
  const u32 k = layout.k;
  const u32 capacity = settings.capacity;
  const Codec codec(settings.index_bits);
  if (threadIdx.x == 0) buffer.count = 0;
  await_previous_kernel();
  const InputRow row(tensors, layout, cluster.number);
  const RowSegment whole_row = segment_of(row, layout, codec);
  const RowSegment part = part_of(whole_row, cluster.block, cluster.blocks);

  // Load, and find the bound.
  TOPKLAB_PHASE("load");
  const ThreadItems<THREADS, ITEMS_PER_THREAD> items(part, threadIdx.x);
  const Entry best = items.best();
  TOPKLAB_PHASE("bound");
  const Entry bound = bound_from_bests(buffer.ranker, buffer.scratch, buffer.entries, buffer.bound, best, k);

  // Filter. Only the k threads whose best reaches the bound have any survivor, and most of those have no second one.
  TOPKLAB_PHASE("filter");
  EntryRange range;
  if (best >= bound) {
    const auto keep = [&](Entry entry) {
      range.include(entry);
      buffer.append(entry, capacity);
    };
    keep(best);
    const u32 passing = items.may_reach(bound, part.test_with_ties(bound));
    if (__popc(passing) > 1) {
      for_each_set_bit(passing, [&](u32 bit) {
        const Entry entry = items.entry(bit);
        if (entry >= bound && entry != best) keep(entry);
      });
    }
  }
  const SurvivorCount survivors = count_survivors(cluster, range);
  if (TRACED && threadIdx.x == 0) settings.trace[blockIdx.x] = TraceRecord::of(bound, codec, buffer.count);

  // Rank. A certain bound leaves enough survivors, but it may leave too many, and then the row is read again.
  rank_survivors(cluster, survivors, whole_row, bound, k, capacity, settings.sorted,
                 [&](u32 rank, Entry entry) { Output(tensors, layout, row, codec).write(rank, entry); });
}
