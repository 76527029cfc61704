// Long rows: a block or a cluster guesses a bound, filters the row in one read, and ranks the survivors.
//
// If fewer than k survive, or more than the buffer holds, the row is read once more with a bound that rises as it
// goes. So two reads are the most.
//
// A very long row is cut into parts that each leave k candidates; a second launch, with MERGES, chooses among those.
#include "buffer.cuh"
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

TOPKLAB_DEVICE void sync_cluster() { cluster_arrive(), cluster_wait(); }

TOPKLAB_DEVICE Segment segment_of(const InputRow& row, const Layout& layout, const Settings& settings, u32 number,
                                  u32 part) {
#if PLAN_MERGES
  const u32 length = settings.parts * layout.k;
  return {settings.candidates + u64(number) * length, length};
#else
  return part_of(elements_of(row, layout, Codec(settings.index_bits)), part, settings.parts);
#endif
}

// In a cluster's first block: copy the others' survivors behind its own. Lane b knows block b's `count`.
TOPKLAB_DEVICE void pull_survivors(u32 count, u32 cluster_bits) {
  Buffer& own = buffer();
  const u32 team = THREADS >> cluster_bits, source = threadIdx.x * (1u << cluster_bits) / THREADS;
  const u32 theirs = broadcast<WARP>(count, source), offset = broadcast<WARP>(running_sum<16>(count), source) - theirs;
  const Entry* const entries = in_block(own.entries, source);
  Range range;
#pragma unroll 4
  for (u32 i = threadIdx.x & (team - 1); i < theirs; i += team) range.include(own.entries[offset + i] = entries[i]);
  own.ranking.prepare(range);
}

// The second read. Leaves the first block's buffer holding the winners among others, and returns how many it holds.
// Rare, so kept out of line, where it takes no registers from the filter.
__device__ __noinline__ u32 read_again(Segment segment, Entry bound, u32 k, u32 capacity, u32 block, u32 blocks) {
  Buffer& own = buffer();
  if (blocks > 1) sync_cluster();
  else __syncthreads();
  if (threadIdx.x == 0) own.count = 0;
  __syncthreads();
  bound = absorb(part_of(segment, block, blocks), bound, k, capacity);
  if (blocks > 1) {
    sync_cluster();
    for (u32 other = 1; block == 0 && other < blocks; ++other)
      bound = absorb(Candidates<Entry>{in_block(own.entries, other), *in_block(&own.count, other)}, bound, k, capacity);
  }
  own.ranking.survey(own.entries, own.count);
  return own.count;
}

extern "C" __global__ void __launch_bounds__(THREADS, 1024 / THREADS)
    long_rows(const Tensors tensors, const Layout layout, const Settings settings) {
  Buffer& own = buffer();
  const u32 blocks = 1u << settings.cluster_bits, block = blockIdx.x & (blocks - 1),
            job = blockIdx.x >> settings.cluster_bits;
  const bool leaves_candidates = !MERGES && settings.parts > 1;
  const u32 number = leaves_candidates ? job / settings.parts : job, k = layout.k, capacity = settings.capacity;
  const Codec codec(settings.index_bits);
  if (threadIdx.x == 0) own.count = 0;
  await_previous_kernel();
  const InputRow row(tensors, layout, number);
  const Segment segment = segment_of(row, layout, settings, number, job - number * settings.parts);

  // Every block of a cluster takes the same sample, which is quicker than telling each other.
  Sample<Segment, THREADS> sample(segment, settings.sample_every);
  const u32 warp = warp_id();
  Filter<Segment> filter(segment, own.queues[warp], warp * blocks + block, WARPS * blocks);
  Entry bound = NO_BOUND;
  if (settings.sample_every)
    bound = bound_from_sample(own.ranking, own.scratch, own.entries, own.guess, sample.best(), settings.sample_rank);
  else __syncthreads();

  Range range;
  filter.run(bound, [&](Entry entry) { range.include(entry), own.append(entry, capacity); });
  admit_next_kernel();
  u32 count, block_count;
  if (blocks == 1) {
    own.ranking.prepare(range);
    __syncthreads();
    count = own.count;
  } else {
    sync_cluster();
    block_count = lane_id() < blocks ? *in_block(&own.count, lane_id()) : 0;
    count = __reduce_add_sync(ALL_LANES, block_count);
  }
  if (TRACED && !MERGES && block == 0 && threadIdx.x == 0) settings.trace[job] = TraceRecord::of(bound, codec, count);

  if (count > capacity) count = read_again(segment, bound, k, capacity, block, blocks);
  else if (count < k && bound != NO_BOUND) count = read_again(segment, NO_BOUND, k, capacity, block, blocks);
  else if (blocks > 1 && block == 0) pull_survivors(block_count, settings.cluster_bits), __syncthreads();
  if (blocks > 1) cluster_arrive();  // a block's shared memory must stay until all have read it

  if (block == 0) {
    const Output output(tensors, layout, row, codec);
    const auto emit = [&](u32 rank, Entry entry) {
      if (leaves_candidates) settings.candidates[u64(job) * k + candidate_slot(rank, k)] = entry;
      else output.write(rank, entry);
    };
    own.ranking.rank(own.entries, count, settings.sorted ? 0 : k - 1, k, own.scratch, emit);
#pragma unroll 1
    for (u32 rank = count + threadIdx.x; rank < k; rank += THREADS) emit(rank, 0);
  }
  if (blocks > 1) cluster_wait();
}
