// One block takes a row. Radix select goes on until exactly k entries reach the bound.
#include "radix_select.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) full_select(Tensors tensors, Layout layout, Settings settings) {
  const InputRow row(tensors, layout, blockIdx.x);
  const Segment segment = whole(row, layout);
  const Entry bound = radix_select(segment, layout.k, layout.k);
  const u32 count = filter_entries(segment, bound);
  write_winners(tensors, layout, row, count);
}
