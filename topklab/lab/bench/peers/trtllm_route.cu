// TensorRT-LLM's routers, from FlashInfer's wheel, for the two layers of the routing study. Each entry point returns a
// cudaError_t. trtllm_noaux.cuh is the kernel of noAuxTcKernels.cu, which routers.py cuts out of that file.
#include <cuda_bf16.h>
#include <cuda_runtime.h>

#include <cstdint>

#include "fused_moe/moeTopKFuncs.cuh"

namespace cg = cooperative_groups;

#include "trtllm_noaux.cuh"

constexpr int THREADS = 256, WARP = 32, WARPS = THREADS / WARP;

// TensorRT-LLM launches its routers with programmatic dependent launch.
template <typename Kernel, typename... Arguments>
static int launch_early(Kernel kernel, unsigned blocks, cudaStream_t stream, Arguments... arguments) {
  cudaLaunchAttribute early{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{
      .gridDim = blocks, .blockDim = THREADS, .stream = stream, .attrs = &early, .numAttrs = 1};
  return cudaLaunchKernelEx(&config, kernel, arguments...);
}

// This kernel is ours, and only reduceTopK is theirs. A warp takes a token, and puts a softmax over its 4 winners.
__global__ void warp_router(const __nv_bfloat16* logits, float* weights, int* indices, int rows) {
  constexpr int EXPERTS = 128, K = 4, ITEMS_PER_THREAD = EXPERTS / WARP;
  const auto warp = cg::tiled_partition<WARP>(cg::this_thread_block());
  const int row = blockIdx.x * WARPS + threadIdx.x / WARP;
  const int lane = threadIdx.x % WARP;
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
  if (row >= rows) return;

  int experts[ITEMS_PER_THREAD], winners[K];
  __nv_bfloat16 items[ITEMS_PER_THREAD], best[K];
  for (int i = 0; i < ITEMS_PER_THREAD; ++i) {
    experts[i] = i * WARP + lane;
    items[i] = logits[row * EXPERTS + experts[i]];
  }
  tensorrt_llm::kernels::reduce_topk::reduceTopK(warp, best, winners, items, experts, __nv_bfloat16(-INFINITY));

  // Lane i keeps winner i. Indexing the arrays by the lane instead would move them to local memory.
  float sum = 0, weight = 0;
  int winner = 0;
  for (int i = 0; i < K; ++i) {
    const float term = __expf(float(best[i]) - float(best[0]));
    sum += term;
    if (i == lane) {
      weight = term;
      winner = winners[i];
    }
  }
  if (lane < K) {
    weights[row * K + lane] = __fdividef(weight, sum);
    indices[row * K + lane] = winner;
  }
}

extern "C" int gpt_oss(const __nv_bfloat16* logits, float* weights, int* indices, int rows, cudaStream_t stream) {
  return launch_early(warp_router, (rows + WARPS - 1) / WARPS, stream, logits, weights, indices, rows);
}

// Their kernel takes one token per block, with a thread per expert.
extern "C" int deepseek_v3(float* logits, float* weights, int* indices, int rows, cudaStream_t stream, float* bias,
                           double scale) {
  constexpr int EXPERTS = THREADS, K = 8, GROUPS = 8, TOP_GROUPS = 4;
  const auto kernel = tensorrt_llm::kernels::deepseek_v3_topk_kernel<float, float, float, int, EXPERTS, true>;
  return launch_early(kernel, rows, stream, logits, weights, indices, bias, rows, GROUPS, TOP_GROUPS, K, EXPERTS,
                      EXPERTS / GROUPS, scale, nullptr);
}
