// The second launch after split.cu. A winner of the row is among the k best of its part, so it is a candidate.
#include "common.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) merge(Tensors tensors, Layout layout, Settings settings) {
  TOPKLAB_PHASE("merge");
  const u32 count = settings.parts * layout.k;  // The host keeps this within CAPACITY.
  const Entry* candidates = settings.candidates + u64(blockIdx.x) * count;
  for (u32 slot = threadIdx.x; slot < count; slot += THREADS) shared().survivors[slot] = candidates[slot];
  __syncthreads();
  write_winners(tensors, layout, InputRow(tensors, layout, blockIdx.x), count);
}
