// The one-read floor: the memory traffic that no top-k can avoid, and no other work.
#include "topklab/hardware.cuh"
#include "topklab/types.cuh"

using namespace topklab;

// Reads `reads` vectors and writes `writes`. Each thread keeps LOADS loads in flight, and a warp's loads are adjacent.
// The loads cannot be optimised away, as a thread whose words sum to `needle` must say so in `found`.
extern "C" __global__ void __launch_bounds__(THREADS)
    one_read(const uint4* in, i64 reads, uint4* out, i64 writes, u32 needle, u32* found) {
  const i64 threads = i64(gridDim.x) * THREADS;
  u32 sum = 0;
  // The engine starts while the kernel before it drains. A floor that did not would lose to it on small inputs.
  await_previous_kernel();
  admit_next_kernel();
#pragma unroll 1  // unrolling costs a division before the first load, and the registers that the loads need
  for (i64 first = i64(blockIdx.x) * THREADS * LOADS + threadIdx.x; first < reads; first += threads * LOADS) {
    uint4 held[LOADS] = {};
#pragma unroll
    for (int i = 0; i < LOADS; ++i) {
      if (first + i * THREADS < reads) held[i] = in[first + i * THREADS];
    }
#pragma unroll
    for (const uint4& vector : held) sum += vector.x ^ vector.y ^ vector.z ^ vector.w;
  }
  // As in a top-k, what is written depends on what was read.
#pragma unroll 1
  for (i64 at = i64(blockIdx.x) * THREADS + threadIdx.x; at < writes; at += threads) out[at] = {sum, sum, sum, sum};
  if (sum == needle) *found = 1;
}
