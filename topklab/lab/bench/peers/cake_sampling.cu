// FlashInfer's cake_sampling, which applies top-k and then top-p to probabilities in one kernel. It has about 150
// generated kernels. samplers.py cuts those that are named here out of its wheel, into cake_kernels.cuh.
#include <cuda_bf16.h>
#include <cuda_runtime.h>

#include <cstdint>

#include "cake_kernels.cuh"

constexpr int THREADS = 512;
constexpr int SCALAR = 1;      // k and p are numbers, so the kernel reads no array of them.
constexpr int FUSED_TAIL = 1;  // The launch flag with which the same kernel also draws the token.

// `values`, `indices` and `counts` are scratch for the top k. Returns a cudaError_t.
extern "C" int sample(float* probs, int* tokens, float* values, int* indices, int* counts, int rows, int n, int top_k,
                      float top_p, int seed, cudaStream_t stream) {
  auto launch = [&](auto kernel, int cluster_blocks, int shared_bytes) {
    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
    // The arrays of k, of p and of renormalised probabilities are unused, so other buffers stand in for them.
    kernel<<<rows * cluster_blocks, THREADS, shared_bytes, stream>>>(
        probs, /*topk_arr=*/counts, values, indices, counts, n, top_k, SCALAR, /*topp_arr=*/probs, tokens,
        /*out_renorm=*/values, top_p, SCALAR, seed, /*seed_hi=*/0, /*offset_lo=*/0, /*offset_hi=*/0, /*emit_renorm=*/0,
        FUSED_TAIL);
    return cudaGetLastError();
  };
  // These are the choices of cake_sampling._launch_plan on an H100, for the cases of the sampling study.
  if (rows <= 8) return launch(kernel_cake_radix_topk_c8_e16s_cs_lp, 8, 199168);
  if (rows <= 64) return launch(kernel_cake_radix_topk_c2_e16s_sp_lp, 2, 199168);
  if (n > 131072) return launch(kernel_cake_radix_topk_c1_e16s_sp, 1, 165760);
  return launch(kernel_cake_radix_topk_c1_e32s_cs, 1, 166784);
}
