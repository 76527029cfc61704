// Tokens per expert: a block counts its share of the indices in shared memory, and adds to what `route` has cleared.
#include "batch.cuh"
#include "topklab/hardware.cuh"

using namespace topklab;

constexpr int THREADS = PLAN_THREADS, EACH = PLAN_EACH, MOST_EXPERTS = PLAN_MOST_EXPERTS;

extern "C" __global__ void __launch_bounds__(THREADS) count_tokens(const Batch batch, const int experts, const int k) {
  __shared__ u32 tokens[MOST_EXPERTS];
  for (int expert = threadIdx.x; expert < experts; expert += THREADS) tokens[expert] = 0;
  __syncthreads();
  await_previous_kernel();
  admit_next_kernel();
  const i64 first = i64(blockIdx.x) * THREADS * EACH + threadIdx.x, end = i64(batch.live_rows()) * k;
  int held[EACH];
#pragma unroll
  for (int i = 0; i < EACH; ++i) held[i] = first + i * THREADS < end ? batch.indices[first + i * THREADS] : -1;
#pragma unroll
  for (const int expert : held)
    if (expert >= 0) atomicAdd(&tokens[expert], 1u);
  __syncthreads();
  for (int expert = threadIdx.x; expert < experts; expert += THREADS)
    if (tokens[expert]) atomicAdd(&batch.counts[expert], tokens[expert]);
}
