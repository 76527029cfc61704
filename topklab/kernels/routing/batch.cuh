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
  u32* counts;             // null unless they are asked for
  i64 row_stride, stride;  // of the logits; all else is dense
  i64 n_rows;
  double scale;
  bool wide_n_rows;  // the count on the device is an int64, not an int32

  // Not positive if there are none.
  TOPKLAB_DEVICE i64 live_rows() const {
    if (!device_n_rows) return n_rows;
    return lesser(wide_n_rows ? *(const i64*)device_n_rows : *(const int*)device_n_rows, n_rows);
  }
};

}  // namespace topklab
