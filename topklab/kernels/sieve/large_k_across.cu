// Writing the winners of a large k along an axis that is not last. See large_k.cuh.
//
// A block that works on one row would write a whole sector for each value and each index. So it leaves its winners in
// a buffer, and this launch writes the outputs with neighbouring rows in neighbouring lanes.
#include "large_k.cuh"

constexpr int EACH = 4;

// Call body(j, job, rank) for the thread's output slots, which are numbered with the row varying fastest.
template <typename Body>
TOPKLAB_DEVICE void for_slots(const Tensors& tensors, const Layout& layout, const Settings& settings, Body body) {
  const u32 rows = layout.rows;
  const u64 first = u64(blockIdx.x) * THREADS * EACH, first_rank = first / rows;
#pragma unroll
  for (int j = 0; j < EACH; ++j) {
    const u32 slot = u32(first - first_rank * rows) + j * THREADS + threadIdx.x;
    if (const u64 rank = first_rank + slot / rows; rank < layout.k)
      body(j, Job::of(tensors, layout, settings, slot % rows, 0), rank);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    large_k_across(const Tensors tensors, const Layout layout, const Settings settings) {
  await_previous_kernel();
  admit_next_kernel();
  Entry entries[EACH];
  for_slots(tensors, layout, settings, [&](int j, const Job& job, u64 rank) {
    entries[j] = rank < job.winners ? job.buffer(settings.source)[rank] : 0;
  });
  for_slots(tensors, layout, settings, [&](int j, const Job& job, u64 rank) { job.output.write(rank, entries[j]); });
}
