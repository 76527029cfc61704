// topklab.sample: one block or cluster draws the token of one row. docs/sampling.md explains the algorithm.
//
// A row takes one of two ways, by its own top_k alone:
//
//   ranked   With a top_k of up to 1024, the sieve leaves the winners in order, and one warp draws among them.
//   chunked  Otherwise one read sums the weights in chunks, and the draw looks at one chunk again. top_p and min_p
//            reject candidates (rejection.cuh). A larger top_k first finds its bound (radix_select.cuh).
#include "radix_select.cuh"
#include "ranked_draw.cuh"
#include "rejection.cuh"
#include "top_k.cuh"

constexpr u32 MAX_RANKED_K = 1024;  // It is part of what a seed means, so twin.py has the same number.

// Code that no row of the call can need is left out.
constexpr bool MAY_RANK = PLAN_MAY_RANK;
constexpr bool MAY_CHUNK = PLAN_MAY_CHUNK;
constexpr bool MAY_SELECT = PLAN_MAY_SELECT;
constexpr bool MAY_REJECT = PLAN_MAY_REJECT;
constexpr bool TABLE_IS_GLOBAL = PLAN_TABLE_IS_GLOBAL;  // the row is too long for a table in shared memory

struct Settings {
  ChunkRecord* global_tables;
  u32 index_bits;
  u32 log2_cluster_blocks;
  u32 capacity;      // of the sieve's buffer of survivors
  u32 first_stage;   // of a second read, in chunks
  u32 derives_seed;  // one seed was given for all rows, so each row derives its own
};

// chunked_bytes in plan.py must be at least the size of this, with a record for each chunk. It takes the place of the
// sieve's buffer, since a row needs only one of the two.
struct ChunkedMemory {
  Round round;
  RadixSelect select;
  ChunkRecord records[1];
};

// All threads of the cluster call it. The first warp of block 0 gets the token. `k` is 0 for no top_k.
TOPKLAB_DEVICE u32 draw_from_chunks(Cluster cluster, const RowSegment& row, u32 k, const SampleKeywords& keywords,
                                    const Settings& settings) {
  ChunkedMemory& memory = dynamic_shared<ChunkedMemory>();
  Entry bound = NO_BOUND;
  if (MAY_SELECT && k > 0) {
    TOPKLAB_PHASE("select");
    bound = memory.select.bound_for(cluster, row, k);
  }

  TOPKLAB_PHASE("sum");
  ChunkRecord* const records =
      TABLE_IS_GLOBAL ? settings.global_tables + u64(cluster.number) * chunks_in(row) : memory.records;
  ChunkTable table(cluster, row, keywords, records);
  table.summarize(bound);

  TOPKLAB_PHASE("draw");
  const Filters filters = keywords.filters();
  const bool rejects = MAY_REJECT && (filters.has_top_p() || filters.has_min_p());
  const bool is_first_warp = cluster.block == 0 && warp_id() == 0;
  u32 token = 0;
  if (rejects || is_first_warp) {
    const Distribution distribution(row, table, filters.temperature());
    if (filters.is_greedy() || !is_finite(distribution.maximum)) {
      if (is_first_warp) token = distribution.argmax();
    } else if (rejects) {
      const SecondRead second_read(cluster, row, table, distribution, memory.round.parts);
      token = row.codec.index(
          draw_by_rejection(table, distribution, second_read, keywords, bound, settings.first_stage, memory.round));
    } else {
      token = row.codec.index(distribution.draw(keywords.random(), 0, bound).entry);
    }
  }
  table.wait_until_copied();
  return token;
}

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS_PER_SM)
    sample(const Tensors tensors, const Layout layout, const Keyword temperature, const Keyword top_k,
           const Keyword top_p, const Keyword min_p, const Keyword seed, const Keyword offset, const Tier small_k,
           const Tier medium_k, const Tier large_k, const Settings settings) {
  constexpr u64 SEED_STEP = 0x9e3779b97f4a7c15;  // from row to row, as in philox.py
  const Cluster cluster{settings.log2_cluster_blocks};
  const u32 number = cluster.number;
  const RowSegment row = segment_of(InputRow(tensors, layout, number), layout, Codec(settings.index_bits));
  prefetch_head(cluster, row);
  SampleKeywords keywords = {RowKeywords(number, temperature, top_k, top_p, min_p, seed, offset),
                             settings.derives_seed ? number * SEED_STEP : 0};
  await_previous_kernel();
  keywords.of_row.load();

  u32 k = 0;
  if constexpr (MAY_RANK || MAY_SELECT) {
    const i64 given = MAY_RANK && MAY_CHUNK ? keywords.top_k() : top_k.number;
    if (given > 0 && given < layout.n && !(MAY_CHUNK && keywords.filters().is_greedy())) k = given;
  }

  u32 token = 0;
  if (!MAY_CHUNK || (MAY_RANK && k > 0 && k <= MAX_RANKED_K)) {
    const Tier tier = !MAY_CHUNK || k <= small_k.max_k ? small_k : k <= medium_k.max_k ? medium_k : large_k;
    const Entry* const winners = sorted_top_k(cluster, row, k, tier, settings.capacity, Unobserved());
    TOPKLAB_PHASE("draw");
    if (cluster.block == 0 && warp_id() == 0)
      token = row.codec.index(draw_among(winners, k, keywords.filters(), keywords.random().fraction(0, 0)));
  } else {
    token = draw_from_chunks(cluster, row, k, keywords, settings);
  }
  if (cluster.block == 0 && threadIdx.x == 0) ((i64*)tensors.indices)[number] = token;
}
