// The bound is guessed from a sample, so the row is usually read only once.
#include "guess.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) guess(Tensors tensors, Layout layout, Settings settings) {
  const InputRow row(tensors, layout, blockIdx.x);
  const Segment segment = whole(row, layout);
  const Entry bound = guess_bound(segment, settings);
  const u32 survivors = filter_entries(segment, bound);
  const u32 count = recover_if_wrong(segment, layout.k, survivors);
  write_winners(tensors, layout, row, count);
}
