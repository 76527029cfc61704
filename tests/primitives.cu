// Both primitives of topk.cuh on one row a block, for any FORMAT, direction and k.
#include "topklab/topk.cuh"

using namespace topklab;
using Tested = Order<FORMAT, LARGEST>;

extern "C" __global__ void primitives(const Tested::Bits* x, int* by_warp, int* by_block, int n, int k) {
  __shared__ BlockTopK<Tested, 64> top;
  const auto load = [&](u32 i) { return x[blockIdx.x * n + i]; };
  if (threadIdx.x >= WARP_THREADS)
    warp_topk<Tested, 128>(n, k, load, [&](u32 rank, u32 i) { by_warp[blockIdx.x * k + rank] = i; });
  top.select(n, k, load, [&](u32 rank, u32 i) { by_block[blockIdx.x * k + rank] = i; });
}
