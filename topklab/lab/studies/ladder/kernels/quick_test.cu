// The bound is guessed from a sample. The one read compares values, and makes entries only for the elements that pass.
#include "guess.cuh"
#include "quick_filter.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) quick_test(Tensors tensors, Layout layout, Settings settings) {
  const InputRow row(tensors, layout, blockIdx.x);
  const Segment segment = whole(row, layout);
  const Entry bound = guess_bound(segment, settings);
  const u32 survivors = filter_values(segment, bound);
  const u32 count = recover_if_wrong(segment, layout.k, survivors);
  write_winners(tensors, layout, row, count);
}
