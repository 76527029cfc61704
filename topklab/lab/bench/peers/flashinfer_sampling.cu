// FlashInfer's softmax and samplers, called as its Python wrappers call them by default. Each entry point returns a
// cudaError_t. Those that draw take a seed, and start at Philox offset 0.

// sampling.cuh uses math.cuh without including it.
#include <flashinfer/math.cuh>
#include <flashinfer/sampling.cuh>

using namespace flashinfer::sampling;

constexpr bool DETERMINISTIC = true, LAUNCH_EARLY = true;

extern "C" int softmax(float* logits, float* probs, float* temperatures, void* workspace, int workspace_bytes, int rows,
                       int n, cudaStream_t stream) {
  return OnlineSoftmax<float>(logits, probs, rows, n, temperatures, 0.f, workspace, workspace_bytes, LAUNCH_EARLY,
                              stream);
}

extern "C" int from_logits(float* logits, int* tokens, int rows, int n, int seed, cudaStream_t stream) {
  return SamplingFromLogits<float, int>(logits, tokens, nullptr, rows, n, DETERMINISTIC, nullptr, seed, nullptr, 0,
                                        stream);
}

extern "C" int from_probs(float* probs, int* tokens, bool* valid, int rows, int n, float top_p, int seed,
                          cudaStream_t stream) {
  if (top_p < 1) {
    return TopPSamplingFromProb<float, int>(probs, tokens, valid, nullptr, nullptr, rows, top_p, n, DETERMINISTIC,
                                            nullptr, seed, nullptr, 0, stream);
  }
  return SamplingFromProb<float, int>(probs, tokens, valid, nullptr, rows, n, DETERMINISTIC, nullptr, seed, nullptr, 0,
                                      stream);
}
