// SGLang's cluster softmax, and its kernel that also draws a token, for the two vocabularies of the sampling study.
// These are its own launchers, exported for TVM's FFI. samplers.py lists the same tunings.
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/extra/c_env_api.h>
#include <tvm/ffi/function.h>

#include <algorithm>
#include <bit>
#include <sampling/softmax_sample.cuh>

namespace sglang {

constexpr bool LAUNCH_EARLY = true;
constexpr int FLOATS_PER_VECTOR = 4, SAMPLE_THREADS = 256;

// A cluster holds the whole row in registers.
constexpr int vectors_per_thread(int n, int threads, int cluster) {
  return (n / FLOATS_PER_VECTOR - 1) / (threads * cluster) + 1;
}

// For how many vectors a thread draws its noise while its loads are in flight. This is SGLang's _sample_pre_vecs.
constexpr int early_vectors(int vectors) { return std::max(0, std::min({4, vectors - 1, 13 - vectors})); }

template <int N, typename T, int THREADS, unsigned CLUSTER>
using Softmax =
    SoftmaxKernel<LAUNCH_EARLY, THREADS, vectors_per_thread(N, THREADS, CLUSTER), std::bit_ceil(CLUSTER), T>;

template <int N, int CLUSTER, int VECTORS = vectors_per_thread(N, SAMPLE_THREADS, CLUSTER)>
using SoftmaxSample = SoftmaxSampleKernel<LAUNCH_EARLY, SAMPLE_THREADS, VECTORS, early_vectors(VECTORS), CLUSTER>;

#define EXPORT_SOFTMAX(THREADS, CLUSTER)                                          \
  TVM_FFI_DLL_EXPORT_TYPED_FUNC(softmax_151936_##THREADS##_##CLUSTER,             \
                                (Softmax<151936, float, THREADS, CLUSTER>::run)); \
  TVM_FFI_DLL_EXPORT_TYPED_FUNC(softmax_128256_##THREADS##_##CLUSTER, (Softmax<128256, bf16_t, THREADS, CLUSTER>::run))
EXPORT_SOFTMAX(512, 4);
EXPORT_SOFTMAX(512, 8);
EXPORT_SOFTMAX(512, 10);
EXPORT_SOFTMAX(512, 16);
EXPORT_SOFTMAX(256, 8);
EXPORT_SOFTMAX(256, 16);

// This kernel takes fp32 logits only.
TVM_FFI_DLL_EXPORT_TYPED_FUNC(softmax_sample_8, (SoftmaxSample<151936, 8>::run));
TVM_FFI_DLL_EXPORT_TYPED_FUNC(softmax_sample_10, (SoftmaxSample<151936, 10>::run));
TVM_FFI_DLL_EXPORT_TYPED_FUNC(softmax_sample_16, (SoftmaxSample<151936, 16>::run));

}  // namespace sglang
