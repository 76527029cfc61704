// Radix select stops as soon as the entries that reach the bound fit in shared memory. Ranking drops the rest.
#include "radix_select.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) early_stop(Tensors tensors, Layout layout, Settings settings) {
  const InputRow row(tensors, layout, blockIdx.x);
  const Segment segment = whole(row, layout);
  const Entry bound = radix_select(segment, layout.k, CAPACITY);
  const u32 count = filter_entries(segment, bound);
  write_winners(tensors, layout, row, count);
}
