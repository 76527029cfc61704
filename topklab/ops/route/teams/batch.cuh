// The parameter that both routing kernels take. launch.py packs it.
#pragma once
#include "topklab/types.cuh"

namespace topklab {

struct Batch {
  const void* logits;
  const void* bias;
  const void* device_n_rows;  // null if the host knows the count
  void* weights;
  i64* indices;
  u32* bitmatrix;
  u32* counts;     // null unless they are asked for
  i64 row_stride;  // of the logits; every other tensor is dense
  i64 stride;
  int n_rows;
  float scale;
  bool in_vectors;   // each row is dense, and aligned to a load
  bool wide_n_rows;  // the count on the device is an int64, not an int32

  // Always false. The first read of a parameter misses the constant cache, so a kernel makes this test before it waits
  // for the previous kernel, and the misses overlap the wait. A read whose result is not used would be compiled away.
  TOPKLAB_DEVICE bool is_impossible() const { return (i64(logits) | n_rows) < 0; }

  // The number of leading rows that are routed. A count on the device is clamped to the rows that there are.
  TOPKLAB_DEVICE u32 live_rows() const {
    if (!device_n_rows) return n_rows;
    const i64 count = wide_n_rows ? *(const i64*)device_n_rows : *(const int*)device_n_rows;
    return min_of(max_of(count, i64(0)), i64(n_rows));
  }
};

}  // namespace topklab
