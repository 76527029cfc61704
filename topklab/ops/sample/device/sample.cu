// topklab.sample: one block or cluster draws the token of one row. docs/sampling.md explains the algorithm.
//
// A row takes one of two ways, by its own top_k alone:
//
//   ranked   With a top_k of up to 1024, the sieve leaves the winners in order, and one warp draws among them.
//   chunked  Otherwise one read sums the weights in chunks, and the draw looks at one chunk again. top_p and min_p
//            reject candidates (rejection.cuh). A larger top_k first finds its bound (radix_select.cuh).
#include "keywords.cuh"
#include "radix_select.cuh"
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
  u32 prefetch;
};

// chunked_bytes in plan.py must be at least the size of this, with a record for each chunk. It takes the place of the
// sieve's buffer, since a row needs only one of the two.
struct ChunkedMemory {
  Candidate candidates[CANDIDATES];
  RadixSelect select;
  ChunkRecord records[1];
};

// One warp draws among the k winners, which are in order.
TOPKLAB_DEVICE Entry draw_among(const Entry* winners, u32 k, Filters filters, RandomStream random) {
  const float maximum = logit_of(winners[0]);
  if (filters.is_greedy() || !is_finite(maximum)) return winners[0];
  const Temperature temperature = filters.temperature();
  const auto mass_of = [&](u32 rank) {
    return to_mass(temperature.weight(logit_of(winners[rank]), maximum), FINE_UNIT);
  };
  const u64 fraction = random.fraction(0, 0);
  const u32 kept = filters.has_top_p() ? pick(k, filters.top_p_fraction(), mass_of).item + 1 : k;
  const float min_log2_weight = filters.min_log2_weight();
  const Picked picked = pick(kept, fraction, [&](u32 rank) {
    return temperature.log2_weight(logit_of(winners[rank]), maximum) >= min_log2_weight ? mass_of(rank) : 0;
  });
  return winners[picked.item];
}

// All threads of the cluster call it. The first warp of block 0 gets the token. `k` is 0 for no top_k.
TOPKLAB_DEVICE u32 draw_from_chunks(Cluster cluster, const RowSegment& row, u32 k, Filters filters, RandomStream random,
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
  ChunkTable table(cluster, row, filters.temperature(), records);
  table.summarize(bound);

  TOPKLAB_PHASE("draw");
  const bool rejects = MAY_REJECT && (filters.has_top_p() || filters.has_min_p());
  const bool is_first_warp = cluster.block == 0 && warp_id() == 0;
  u32 token = 0;
  if (rejects || is_first_warp) {
    const Distribution distribution(row, table, filters.temperature());
    if (filters.is_greedy() || !is_finite(distribution.maximum)) {
      if (is_first_warp) token = distribution.argmax();
    } else if (rejects) {
      token = row.codec.index(
          draw_by_rejection(table, distribution, filters, random, bound, settings.first_stage, memory.candidates));
    } else {
      token = row.codec.index(distribution.draw(random, 0, bound).entry);
    }
  }
  table.wait_until_copied();
  return token;
}

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS_PER_SM)
    sample(const Tensors tensors, const Layout layout, const FloatKeyword temperature, const IntegerKeyword top_k,
           const FloatKeyword top_p, const FloatKeyword min_p, const IntegerKeyword seed, const IntegerKeyword offset,
           const Tier small_k, const Tier medium_k, const Tier large_k, const Settings settings) {
  constexpr u64 SEED_STEP = 0x9e3779b97f4a7c15;  // from row to row, as in philox.py
  const Cluster cluster{settings.log2_cluster_blocks};
  const u32 number = cluster.number;
  const RowSegment row = segment_of(InputRow(tensors, layout, number), layout, Codec(settings.index_bits));
  if (settings.prefetch == 2) prefetch_head(cluster, row);
  await_previous_kernel();
  if (settings.prefetch == 1) prefetch_head(cluster, row);
  const Filters filters = {temperature.of(number), top_p.of(number), min_p.of(number)};
  const RandomStream random = {seed.of(number) + (settings.derives_seed ? number * SEED_STEP : 0),
                               u64(offset.of(number))};

  u32 k = 0;
  if constexpr (MAY_RANK || MAY_SELECT) {
    const i64 given = MAY_RANK && MAY_CHUNK ? top_k.of(number) : top_k.number;
    if (given > 0 && given < layout.n && !(MAY_CHUNK && filters.is_greedy())) k = given;
  }

  u32 token = 0;
  if (!MAY_CHUNK || (MAY_RANK && k > 0 && k <= MAX_RANKED_K)) {
    const Tier tier = !MAY_CHUNK || k <= small_k.max_k ? small_k : k <= medium_k.max_k ? medium_k : large_k;
    const Entry* const winners = sorted_top_k(cluster, row, k, tier, settings.capacity, Unobserved());
    TOPKLAB_PHASE("draw");
    if (cluster.block == 0 && warp_id() == 0) token = row.codec.index(draw_among(winners, k, filters, random));
  } else {
    token = draw_from_chunks(cluster, row, k, filters, random, settings);
  }
  if (cluster.block == 0 && threadIdx.x == 0) ((i64*)tensors.indices)[number] = token;
}
