// DeepSeek's DeepSelect with the tunings that SGLang ships. Its bf16 cluster kernel is not included.
#include <cuda_kernels/config.h>

#include <cuda_kernels/v3/topk_select.cuh>
#include <cuda_kernels/v3_fp32/topk_select.cuh>

#include "call.cuh"

constexpr uint32_t SMS = 132, SHARED_BYTES = 227 * 1024;  // of an H100 or H200

template <typename T, bool SORTED, uint32_t... TUNING>
static void launch(const TopkSelectArgs& args) {
  using Config = TopkSelectConfig<T, int32_t, SORTED, false, true, TUNING...>;
  if constexpr (sizeof(T) == 4) {
    topk_select_fp32::run_topk_select_kernel<Config>(args);
  } else {
    topk_select_bf16_normal::run_topk_select_kernel<Config>(args);
  }
}

template <typename T, bool SORTED>
static void launch_tuned(const TopkSelectArgs& args) {
  if constexpr (sizeof(T) == 2) {
    if (args.batch_size <= SMS) return launch<T, false, 512, 512, 1, 8192, 4096, 5>(args);
    if (args.batch_size <= 2 * SMS) return launch<T, false, 512, 256, 2, 4096, 4096, 4>(args);
    launch<T, false, 512, 256, 3, 4096, 2048, 2>(args);
  } else {
    if (args.topk <= 512) return launch<T, SORTED, 512, 512, 1, 8192, 4096, 3>(args);
    if (args.topk <= 1024) return launch<T, SORTED, 1024, 512, 1, 8192, 4096, 3>(args);
    launch<T, SORTED, 4096, 256, 1, 4096, 4096, 3>(args);
  }
}

extern "C" int run_deepselect(Call* call) {
  if (!call->workspace) return cudaSuccess;
  const uint32_t rows = call->rows, n = call->n, k = call->k;
  const uint64_t pitch = call->pitch;
  const TopkSelectArgs args{rows,    n,       k,   call->x, call->values, call->indices, nullptr,
                            nullptr, nullptr, n,   pitch,   pitch,        call->sorted,  false,
                            true,    -1,      0.f, false,   SHARED_BYTES, call->stream};
  (call->sorted ? launch_tuned<ELEMENT, true> : launch_tuned<ELEMENT, false>)(args);
  return cudaGetLastError();
}
