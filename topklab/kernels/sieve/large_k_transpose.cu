// LargeK's last step along an axis that is not last: writing the winners to the outputs. See large_k.cuh.
//
// There the winners of one row lie far apart in the outputs, so a block that works on one row would write a whole
// sector for each value and each index. The step before therefore leaves its winners in a buffer, and this one copies
// them with neighbouring rows in neighbouring lanes.
#include "large_k.cuh"

constexpr int ITEMS_PER_THREAD = 4;

// Call body(item, job, rank) for each of the thread's output slots. Slot number s is rank s / rows of row s % rows.
template <typename Body>
TOPKLAB_DEVICE void for_each_output_slot(const Tensors& tensors, const Layout& layout, const Settings& settings,
                                         Body body) {
  // Slots are counted from the block's first rank, so that only this one division needs 64 bits.
  const u32 rows = layout.rows;
  const u64 first_slot = u64(blockIdx.x) * THREADS * ITEMS_PER_THREAD;
  const u64 first_rank = first_slot / rows;
#pragma unroll
  for (int item = 0; item < ITEMS_PER_THREAD; ++item) {
    const u32 slot = u32(first_slot - first_rank * rows) + item * THREADS + threadIdx.x;
    const u64 rank = first_rank + slot / rows;
    if (rank < layout.k) body(item, Job::of(tensors, layout, settings, slot % rows, /*part=*/0), rank);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    large_k_transpose(const Tensors tensors, const Layout layout, const Settings settings) {
  await_previous_kernel();
  admit_next_kernel();
  TOPKLAB_PHASE("write");
  // There are two passes so that all loads are in flight before the first store.
  Entry entries[ITEMS_PER_THREAD];
  for_each_output_slot(tensors, layout, settings, [&](int item, const Job& job, u64 rank) {
    entries[item] = rank < job.winners ? job.buffer(settings.source)[rank] : 0;
  });
  for_each_output_slot(tensors, layout, settings,
                       [&](int item, const Job& job, u64 rank) { job.output.write(rank, entries[item]); });
}
