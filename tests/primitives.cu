// Runs both primitives of topk.cuh, with one block of 64 threads for each row. The test defines FORMAT and LARGEST.
#include "topklab/topk.cuh"

using namespace topklab;
using Tested = Order<FORMAT, LARGEST>;
static_assert(BlockTopK<Tested, 64>::MOST_K == BlockTopK<Tested, 64>::MAX_K, "both names are public");

extern "C" __global__ void primitives(const Tested::Bits* x, int* by_warp, int* by_block, int n, int k) {
  __shared__ BlockTopK<Tested, 64> top;
  const auto load = [&](u32 i) { return x[blockIdx.x * n + i]; };
  // The second warp makes the call, to show that warp_topk does not depend on being the first.
  if (threadIdx.x >= WARP_THREADS)
    warp_topk<Tested, 128>(n, k, load, [&](u32 rank, u32 i) { by_warp[blockIdx.x * k + rank] = i; });
  top.select(n, k, load, [&](u32 rank, u32 i) { by_block[blockIdx.x * k + rank] = i; });
}
