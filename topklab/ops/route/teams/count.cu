// Tokens per expert. A block counts its tile of the indices in shared memory, and then adds its counts to the global
// ones, which route.cu has cleared.
#include "batch.cuh"
#include "topklab/hardware.cuh"

using namespace topklab;

constexpr int BLOCK_THREADS = PLAN_BLOCK_THREADS;
constexpr int ITEMS_PER_THREAD = PLAN_ITEMS_PER_THREAD;
constexpr int MAX_EXPERTS = PLAN_MAX_EXPERTS;
constexpr int NO_EXPERT = -1;

extern "C" __global__ void __launch_bounds__(BLOCK_THREADS)
    count_tokens(const Batch batch, const int experts, const int k) {
  __shared__ u32 tokens[MAX_EXPERTS];
  for (int expert = threadIdx.x; expert < experts; expert += BLOCK_THREADS) tokens[expert] = 0;
  __syncthreads();
  await_previous_kernel();
  admit_next_kernel();

  // All loads are in flight before the first is used.
  const i64 first = i64(blockIdx.x) * BLOCK_THREADS * ITEMS_PER_THREAD + threadIdx.x;
  const i64 end = i64(batch.live_rows()) * k;
  int items[ITEMS_PER_THREAD];
#pragma unroll
  for (int i = 0; i < ITEMS_PER_THREAD; ++i)
    items[i] = first + i * BLOCK_THREADS < end ? batch.indices[first + i * BLOCK_THREADS] : NO_EXPERT;
#pragma unroll
  for (const int expert : items)
    if (expert >= 0) atomicAdd(&tokens[expert], 1u);
  __syncthreads();

  for (int expert = threadIdx.x; expert < experts; expert += BLOCK_THREADS)
    if (tokens[expert]) atomicAdd(&batch.counts[expert], tokens[expert]);
}
