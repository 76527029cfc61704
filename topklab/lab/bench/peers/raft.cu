// RAFT's select_k, with its own choice of algorithm.
#include <raft/core/resource/cuda_stream.hpp>
#include <raft/core/resources.hpp>
#include <raft/matrix/select_k.cuh>
#include <rmm/mr/cuda_async_memory_resource.hpp>

#include "call.cuh"

// RAFT allocates for itself. Stream-ordered allocation lets a graph capture that.
static raft::resources* make_resources() {
  rmm::mr::set_current_device_resource(rmm::mr::cuda_async_memory_resource{});
  auto* resources = new raft::resources;
  raft::resource::set_workspace_to_global_resource(*resources);
  return resources;
}

extern "C" int run_raft(Call* call) try {
  if (!call->workspace) return cudaSuccess;
  static raft::resources* resources = make_resources();
  raft::resource::set_cuda_stream(*resources, cuda::stream_ref{call->stream});
  raft::matrix::select_k<ELEMENT, int32_t>(
      *resources, raft::make_device_matrix_view<const ELEMENT, int64_t>(call->x, call->rows, call->n), std::nullopt,
      raft::make_device_matrix_view<ELEMENT, int64_t>(call->values, call->rows, call->k),
      raft::make_device_matrix_view<int32_t, int64_t>(call->indices, call->rows, call->k), false, call->sorted);
  return cudaGetLastError();
} catch (const std::exception&) {
  return cudaErrorUnknown;
}
