// Long rows: a block or a cluster guesses a bound from a sample, filters the row in one read, and ranks the survivors
// in shared memory. A guess that fails costs one more read: see rank_survivors.cuh.
//
// A very long row is split into parts, and each part leaves its k best as candidates in global memory. A second launch
// of this kernel, compiled with MERGES, then selects among the candidates just as the first did among the elements.
#include "rank_survivors.cuh"
#include "topklab/bound.cuh"

constexpr int MIN_BLOCKS_PER_SM = 1024 / THREADS;  // This limits a thread to 64 registers.

struct Settings {
  Entry* candidates;  // k for each row and part, if there are several parts
  TraceRecord* trace;
  u32 parts;  // of a row
  u32 index_bits;
  u32 log2_cluster_blocks;
  u32 capacity;      // of a block's buffer of survivors
  u32 sample_every;  // 0 if the plan makes no guess
  u32 sample_rank;   // the guess is the sample_rank-th best of the threads' best samples
  u32 sorted;
};

// What a cluster selects from: one part of a row, or all the candidates of a row.
TOPKLAB_DEVICE Segment segment_to_read(const InputRow& row, const Layout& layout, const Settings& settings,
                                       u32 row_number, u32 part) {
#if PLAN_MERGES
  const u32 length = settings.parts * layout.k;
  return {settings.candidates + u64(row_number) * length, length};
#else
  return part_of(segment_of(row, layout, Codec(settings.index_bits)), part, settings.parts);
#endif
}

// Where k is a large share of a row that fits in the buffer, a bound would drop too few elements to be worth finding.
// Every element then survives, and element i goes to slot i, without the filter's queue and atomics.
TOPKLAB_DEVICE void keep_all(const Segment& segment, EntryRange& range) {
  Entry entries[Ranker::ITEMS_PER_THREAD];
  load_entries<THREADS>(segment, threadIdx.x, entries);
#pragma unroll
  for (int j = 0; j < Ranker::ITEMS_PER_THREAD; ++j) {
    if (entries[j] != 0) {
      survivor_buffer().entries[j * THREADS + threadIdx.x] = entries[j];
      range.include(entries[j]);
    }
  }
  if (threadIdx.x == 0) survivor_buffer().count = segment.length;
}

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS_PER_SM)
    long_rows(const Tensors tensors, const Layout layout, const Settings settings) {
  SurvivorBuffer& buffer = survivor_buffer();
  const Cluster cluster{settings.log2_cluster_blocks};
  const bool leaves_candidates = !MERGES && settings.parts > 1;
  const u32 row_number = leaves_candidates ? cluster.number / settings.parts : cluster.number;
  const u32 part = cluster.number - row_number * settings.parts;  // not used in a merge
  const u32 k = layout.k;
  const u32 capacity = settings.capacity;
  const Codec codec(settings.index_bits);
  if (threadIdx.x == 0) buffer.count = 0;
  await_previous_kernel();
  const InputRow row(tensors, layout, row_number);
  const Segment segment = segment_to_read(row, layout, settings, row_number, part);

  Entry bound = NO_BOUND;
  EntryRange range;
  if (!MERGES && !settings.sample_every && segment.length <= capacity) {
    TOPKLAB_PHASE("load");
    keep_all(part_of(segment, cluster.block, cluster.blocks), range);
  } else {
    TOPKLAB_PHASE("sample");
    // Both constructors start their loads, so the filter's first tile arrives while the guess is being made. Every
    // block of a cluster takes the same sample and so makes the same guess, which is quicker than telling each other.
    Sample<Segment, THREADS> sample(segment, settings.sample_every);
    const u32 warp = warp_id();
    Filter<Segment> filter(segment, buffer.queues[warp], warp * cluster.blocks + cluster.block, WARPS * cluster.blocks);
    if (settings.sample_every != 0) {
      const Entry best = sample.best();
      TOPKLAB_PHASE("bound");
      bound = bound_from_bests(buffer.ranker, buffer.scratch, buffer.entries, buffer.bound, best, settings.sample_rank);
    } else {
      __syncthreads();  // no thread may append before the count is cleared
    }
    TOPKLAB_PHASE("filter");
    filter.run(bound, [&](Entry entry) {
      range.include(entry);
      buffer.append(entry, capacity);
    });
  }
  const SurvivorCount survivors = count_survivors(cluster, range);
  if (TRACED && !MERGES && cluster.block == 0 && threadIdx.x == 0)
    settings.trace[cluster.number] = TraceRecord::of(bound, codec, survivors.total);

  rank_survivors(cluster, survivors, segment, bound, k, capacity, settings.sorted, [&](u32 rank, Entry entry) {
    if (leaves_candidates) settings.candidates[u64(cluster.number) * k + candidate_slot(rank, part, k)] = entry;
    else Output(tensors, layout, row, codec).write(rank, entry);
  });
}
