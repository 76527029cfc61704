// Several blocks share a row. Each leaves the k best of its part as candidates, and merge.cu ranks those.
#include "guess.cuh"
#include "quick_filter.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) split(Tensors tensors, Layout layout, Settings settings) {
  const InputRow row(tensors, layout, blockIdx.x / settings.parts);
  const u32 part = blockIdx.x % settings.parts;
  const auto [from, size] = part_span(u32(layout.n), part, settings.parts);
  const Segment segment = whole(row, layout).slice(from, size);  // The host sees to it that each part has k elements.
  const Entry bound = guess_bound(segment, settings);
  const u32 survivors = filter_values(segment, bound);
  const u32 count = recover_if_wrong(segment, layout.k, survivors);
  Entry* candidates = settings.candidates + blockIdx.x * layout.k;
  rank_survivors(count, layout.k, [&](u32 rank, Entry entry) { candidates[rank] = entry; });
}
