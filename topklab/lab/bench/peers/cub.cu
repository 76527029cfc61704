// C entry points around CUB's top-k. One library holds one of its two families (BATCHED or not) for one ELEMENT type.
// Each asks for the fastest mode that CUB has: any order, any ties, not repeatable, and 32-bit indices.
#include <cuda/__execution/determinism.h>
#include <cuda/__execution/output_ordering.h>
#include <cuda/__execution/require.h>
#include <cuda/__execution/tie_break.h>

#include <cstdint>
#include <cub/device/device_batched_topk.cuh>
#include <cub/device/device_topk.cuh>
#include <cuda/iterator>

#include "call.cuh"

namespace execution = cuda::execution;

extern "C" int cub_version() { return CUB_VERSION; }

#if BATCHED

template <typename T>
static auto rows_of(T* first, int64_t width) {
  return cuda::make_strided_iterator(cuda::make_counting_iterator(first), width);
}

// CUB picks its kernel by a compile-time bound on the row length, so it gets the tightest of a ladder of bounds.
template <int64_t BOUND, int64_t... LONGER>
static int max_pairs_within(Call& call) {
  if constexpr (sizeof...(LONGER) > 0) {
    if (call.n > BOUND) return max_pairs_within<LONGER...>(call);
  }
  const auto mode = execution::require(execution::determinism::not_guaranteed, execution::tie_break::unspecified,
                                       execution::output_ordering::unsorted);
  const auto bounds = cuda::args::bounds<int64_t{1}, BOUND>();
  const auto positions = cuda::make_constant_iterator(cuda::counting_iterator<int32_t>(0));
  return cub::DeviceBatchedTopK::MaxPairs(
      call.workspace, call.workspace_bytes, rows_of(call.x, call.n), rows_of(call.values, call.k), positions,
      rows_of(call.indices, call.k), cuda::args::immediate{call.n, bounds}, cuda::args::immediate{call.k, bounds},
      cuda::args::immediate{call.rows}, cuda::std::execution::env{mode, cuda::stream_ref{call.stream}});
}

extern "C" int cub_batched(Call* call) { return max_pairs_within<256, 1024, 4096, 8192, LONGEST_ROW>(*call); }

#else

static auto environment(const Call* call) {
  const auto mode = execution::require(execution::determinism::not_guaranteed, execution::output_ordering::unsorted);
  return cuda::std::execution::env{mode, cuda::stream_ref{call->stream}};
}

extern "C" int cub_device(Call* call) {
  return cub::DeviceTopK::MaxPairs(call->workspace, call->workspace_bytes, call->x, call->values,
                                   cuda::counting_iterator<int32_t>(0), call->indices, uint32_t(call->n),
                                   uint32_t(call->k), environment(call));
}

extern "C" int cub_keys(Call* call) {
  return cub::DeviceTopK::MaxKeys(call->workspace, call->workspace_bytes, call->x, call->values, uint32_t(call->n),
                                  uint32_t(call->k), environment(call));
}

#endif
