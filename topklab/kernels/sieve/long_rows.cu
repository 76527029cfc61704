// Long rows: a block or a cluster guesses a bound from a sample, filters the row in one read, and ranks the survivors
// in shared memory. See filter_long_row.cuh, and rank_survivors.cuh for a guess that fails.
//
// A very long row is split into parts, and each part leaves its k best as candidates in global memory. A second launch
// of this kernel, compiled with MERGES, then selects among the candidates just as the first did among the elements.
#include "filter_long_row.cuh"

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

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS_PER_SM)
    long_rows(const Tensors tensors, const Layout layout, const Settings settings) {
  const Cluster cluster{settings.log2_cluster_blocks};
  const bool leaves_candidates = !MERGES && settings.parts > 1;
  const u32 row_number = leaves_candidates ? cluster.number / settings.parts : cluster.number;
  const u32 part = cluster.number - row_number * settings.parts;  // not used in a merge
  const u32 k = layout.k;
  const u32 capacity = settings.capacity;
  const Codec codec(settings.index_bits);
  if (threadIdx.x == 0) survivor_buffer().count = 0;
  await_previous_kernel();
  const InputRow row(tensors, layout, row_number);
  const Segment segment = segment_to_read(row, layout, settings, row_number, part);

  const auto [bound, survivors] =
      filter_long_row(cluster, segment, settings.sample_every, settings.sample_rank, capacity, Unobserved());
  if (TRACED && !MERGES && cluster.block == 0 && threadIdx.x == 0)
    settings.trace[cluster.number] = TraceRecord::of(bound, codec, survivors.total);

  rank_survivors(cluster, survivors, segment, bound, k, capacity, settings.sorted, [&](u32 rank, Entry entry) {
    if (leaves_candidates) settings.candidates[u64(cluster.number) * k + candidate_slot(rank, part, k)] = entry;
    else Output(tensors, layout, row, codec).write(rank, entry);
  });
}
