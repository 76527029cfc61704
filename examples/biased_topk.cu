// Finds the columns of the k largest of scores + bias in each row. The sums are never written to memory.
// Compile with the size of a block, such as -DBLOCK_THREADS=128.
#include "topklab/topk.cuh"

using Largest = topklab::Order<topklab::float32, true>;

// Each warp takes one row, for k up to 32.
extern "C" __global__ void by_warp(const float* scores, const float* bias, int* columns, int rows, int n, int k) {
  const long long row = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32;
  if (row >= rows) return;
  topklab::warp_topk<Largest, 32>(
      n, k, [&](unsigned i) { return scores[row * n + i] + bias[i]; },
      [&](unsigned rank, unsigned i) { columns[row * k + rank] = i; });
}

// Each block takes one row at a time, for k up to 4 * BLOCK_THREADS.
extern "C" __global__ void by_block(const float* scores, const float* bias, int* columns, int rows, int n, int k) {
  __shared__ topklab::BlockTopK<Largest, BLOCK_THREADS> top;
  for (long long row = blockIdx.x; row < rows; row += gridDim.x)
    top.select(
        n, k, [&](unsigned i) { return scores[row * n + i] + bias[i]; },
        [&](unsigned rank, unsigned i) { columns[row * k + rank] = i; });
}
