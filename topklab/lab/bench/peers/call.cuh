// The argument of every compiled peer's entry point, which returns a cudaError_t. A library holds one ELEMENT type.
#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdint>

// The twin of _Call in native.py. Without a workspace, an entry point only sets workspace_bytes.
struct Call {
  ELEMENT* x;
  ELEMENT* values;
  int32_t* indices;
  int64_t rows, n, k;
  void* workspace;
  size_t workspace_bytes;
  cudaStream_t stream;
  int64_t pitch;  // elements from one row of values or indices to the next
  bool sorted;
};
