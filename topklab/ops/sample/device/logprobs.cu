// topklab.logprobs: the sieve finds a row's top k, and each thread sums the weights of the logits that it reads on the
// way. So the log-softmax over the whole row needs no second read.
#include "keywords.cuh"
#include "top_k.cuh"
#include "weights.cuh"

// k is too large for one block to rank, so `topk` has written the indices before this kernel.
constexpr bool HAS_INDICES = PLAN_HAS_INDICES;

struct Settings {
  u32 index_bits;
  u32 log2_cluster_blocks;
  u32 capacity;  // of the sieve's buffer of survivors
};

// A sum of weights, and the logit that they are weighed against. If a NaN or +inf was among the logits, the sum is NaN.
struct alignas(8) RunningSum {
  float reference = -FLOAT_MAX;
  float sum = 0;

  // The reference need not be the exact maximum. It is raised only when weights grow large, which seldom happens after
  // the first few vectors, and so the usual vector needs neither its maximum nor a rescaling.
  template <int COUNT>
  TOPKLAB_DEVICE void add(const Vector<Bits, COUNT>& logits, Temperature temperature) {
    constexpr float LARGE = 0x1p16f;  // Above this, the exponents of the greatest weights would lose precision.
    const auto sum_of_weights = [&] {
      float total = 0;
#pragma unroll
      for (int i = 0; i < COUNT; ++i) total += temperature.weight(Ordering::value(logits[i]), reference);
      return total;
    };
    float added = sum_of_weights();
    if (added > LARGE) {
      float maximum = reference;
#pragma unroll
      for (int i = 0; i < COUNT; ++i) maximum = max_or_nan(maximum, Ordering::value(logits[i]));
      raise_to(maximum, temperature);
      added = sum_of_weights();
    }
    sum += added;
  }

  // Give every lane the sum of the warp.
  TOPKLAB_DEVICE void combine_warp(Temperature temperature) {
    raise_to(warp_max(reference), temperature);
    sum = warp_sum(sum);
  }

  TOPKLAB_DEVICE void raise_to(float new_reference, Temperature temperature) {
    sum *= temperature.weight(reference, new_reference);
    reference = new_reference;
  }
};

// Combine the sums of all threads of the cluster, for the threads of block 0. The ranker's scratch must be free.
TOPKLAB_DEVICE RunningSum combine_cluster(Cluster cluster, RunningSum mine, Temperature temperature) {
  RunningSum* const of_warps = (RunningSum*)survivor_buffer().scratch.scattered;
  RunningSum* const of_block = of_warps + WARPS;
  mine.combine_warp(temperature);
  if (lane_id() == 0) of_warps[threadIdx.x / WARP_THREADS] = mine;
  __syncthreads();
  RunningSum total = lane_id() < WARPS ? of_warps[lane_id()] : RunningSum();
  total.combine_warp(temperature);
  if (cluster.blocks == 1) return total;

  if (threadIdx.x == 0) *of_block = total;
  sync_cluster();
  total = cluster.block == 0 && lane_id() < cluster.blocks ? *map_shared_rank(of_block, lane_id()) : RunningSum();
  total.combine_warp(temperature);
  sync_cluster();  // A block that ended would take its shared memory with it.
  return total;
}

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS_PER_SM)
    logprobs(const Tensors tensors, const Layout layout, const Keyword given_temperature, const Tier tier,
             const Settings settings) {
  constexpr float LN_2 = 0.693147181f;
  const Cluster cluster{settings.log2_cluster_blocks};
  const RowSegment row = segment_of(InputRow(tensors, layout, cluster.number), layout, Codec(settings.index_bits));
  prefetch_head(cluster, row);
  RowKeywords keywords(cluster.number, given_temperature);
  await_previous_kernel();
  keywords.load();
  const float given = keywords.as_float(0);
  const Temperature temperature(given > 0 ? given : 1);

  RunningSum mine;
  const Entry* const winners = sorted_top_k(cluster, row, tier.max_k, tier, settings.capacity,
                                            [&](const auto& logits) { mine.add(logits, temperature); });
  TOPKLAB_PHASE("normalize");
  RunningSum total = combine_cluster(cluster, mine, temperature);
  if (cluster.block != 0) return;

  // Against the true maximum the sum is at least 1, so no result is above 0, and a likely token's keeps its precision.
  total.raise_to(logit_of(winners[0]), temperature);
  const float log_sum = logf(total.sum < 1 ? 1 : total.sum);
  const u64 first = u64(cluster.number) * layout.k;
  float* const values = (float*)tensors.values + first;
  i64* const indices = (i64*)tensors.indices + first;
  for (u32 rank = threadIdx.x; rank < layout.k; rank += THREADS) {
    const float logit = HAS_INDICES ? Ordering::value(*row.address(indices[rank])) : logit_of(winners[rank]);
    values[rank] = temperature.log2_weight(logit, total.reference) * LN_2 - log_sum;
    if (!HAS_INDICES) indices[rank] = row.codec.index(winners[rank]);
  }
}
