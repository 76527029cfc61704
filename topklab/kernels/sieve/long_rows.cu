// Long rows: a block or a cluster guesses a bound, filters the row in one read, and ranks the survivors.
// A guess that fails costs one more read.
//
// A very long row is cut into parts that each leave k candidates; a second launch, with MERGES, chooses among those.
#include "survivors.cuh"
#include "topklab/bound.cuh"

struct Settings {
  Entry* candidates;  // k per row and part
  TraceRecord* trace;
  u32 parts, index_bits;
  u32 cluster_bits;  // 2^this blocks share a row or part
  u32 capacity;
  u32 sample_every;  // 0: no guess
  u32 sample_rank, sorted;
};

TOPKLAB_DEVICE Segment segment_of(const InputRow& row, const Layout& layout, const Settings& settings, u32 number,
                                  u32 part) {
#if PLAN_MERGES
  const u32 length = settings.parts * layout.k;
  return {settings.candidates + u64(number) * length, length};
#else
  return part_of(elements_of(row, layout, Codec(settings.index_bits)), part, settings.parts);
#endif
}

// Where k is so large a share of a row that no bound would pay: every element survives, in its own slot.
TOPKLAB_DEVICE void take_all(const Segment& segment, Range& range) {
  constexpr int EACH = Ranking<Entry, THREADS>::MOST / THREADS;
  Entry entries[EACH];
  load_entries<THREADS>(segment, threadIdx.x, entries);
#pragma unroll
  for (int j = 0; j < EACH; ++j)
    if (entries[j]) range.include(buffer().entries[j * THREADS + threadIdx.x] = entries[j]);
  if (threadIdx.x == 0) buffer().count = segment.length;
}

extern "C" __global__ void __launch_bounds__(THREADS, 1024 / THREADS)
    long_rows(const Tensors tensors, const Layout layout, const Settings settings) {
  Buffer& own = buffer();
  const Cluster cluster{settings.cluster_bits};
  const bool leaves_candidates = !MERGES && settings.parts > 1;
  const u32 job = cluster.number, number = leaves_candidates ? job / settings.parts : job;
  const u32 part = job - number * settings.parts, k = layout.k, capacity = settings.capacity;
  const Codec codec(settings.index_bits);
  if (threadIdx.x == 0) own.count = 0;
  await_previous_kernel();
  const InputRow row(tensors, layout, number);
  const Segment segment = segment_of(row, layout, settings, number, part);

  Entry bound = NO_BOUND;
  Range range;
  if (!MERGES && !settings.sample_every && segment.length <= capacity) {
    take_all(part_of(segment, cluster.block, cluster.blocks), range);
  } else {
    // Every block of a cluster takes the same sample, which is quicker than telling each other.
    Sample<Segment, THREADS> sample(segment, settings.sample_every);
    const u32 warp = warp_id();
    Filter<Segment> filter(segment, own.queues[warp], warp * cluster.blocks + cluster.block, WARPS * cluster.blocks);
    if (settings.sample_every)
      bound = bound_from_sample(own.ranking, own.scratch, own.entries, own.guess, sample.best(), settings.sample_rank);
    else __syncthreads();
    filter.run(bound, [&](Entry entry) { range.include(entry), own.append(entry, capacity); });
  }
  const Tally tally = count_survivors(cluster, range);
  if (TRACED && !MERGES && cluster.block == 0 && threadIdx.x == 0)
    settings.trace[job] = TraceRecord::of(bound, codec, tally.total);

  rank_survivors(cluster, tally, segment, bound, k, capacity, settings.sorted, [&](u32 rank, Entry entry) {
    if (leaves_candidates) settings.candidates[u64(job) * k + candidate_slot(rank, part, k)] = entry;
    else Output(tensors, layout, row, codec).write(rank, entry);
  });
}
