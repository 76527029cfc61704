// The shared memory of route.cu, through which a team changes the way in which it shares a row.
//
// Loads are coalesced only if neighbouring lanes read neighbouring vectors: CUB's striped arrangement. Choosing wants
// each lane to hold one run of neighbouring experts: the blocked arrangement. Then a group lies within few lanes, and
// the winners come out in ascending order without a sort. With a team of 4, loads of 4 and 8 items per thread:
//
//   experts      0-3   4-7   8-11  12-15  16-19  20-23  24-27  28-31
//   loaded by     0     1     2      3      0      1      2      3
//   chosen by     0     0     1      1      2      2      3      3
//   in chunk      0     1     3      4      6      7      9     10      (CHUNKS_PER_RUN is 3)
#pragma once
#include "config.cuh"

namespace topklab {

// A lane's run is padded to an odd number of chunks. With an even number, the lanes that read their runs side by side
// would meet in the same banks.
constexpr int CHUNKS_PER_RUN = (ITEMS_PER_THREAD / CHUNK_ITEMS) | 1;

struct RowMemory {
  u32 bitmatrix[BITMATRIX_WORDS];
  u16 winners[K];                // by their numbers among the eligible experts, ascending
  u16 group_starts[TOP_GROUPS];  // the first expert of each chosen group, ascending
};

struct BlockMemory {
  // With a bias these are the scores, and without one the logits. The bias is added only on the way out, because a
  // winner's weight needs its score alone.
  Chunk staged[BLOCK_THREADS * CHUNKS_PER_RUN];
  Chunk bias[BIASED ? TEAM * CHUNKS_PER_RUN : 1];  // laid out like one row of `staged`
  RowMemory rows[ROWS_PER_BLOCK];
};

// The number of the chunk that holds an expert, within a staged row or the bias.
TOPKLAB_DEVICE u32 chunk_of(u32 expert) {
  return expert / ITEMS_PER_THREAD * CHUNKS_PER_RUN + expert % ITEMS_PER_THREAD / CHUNK_ITEMS;
}

TOPKLAB_DEVICE Choice::Bits& item_of(Chunk* chunks, u32 expert) {
  return ((Choice::Bits*)&chunks[chunk_of(expert)])[expert % CHUNK_ITEMS];
}

// THREADS neighbouring threads take the numbers below END in turn. Call body(turn, number) for this thread's numbers.
template <int END, int THREADS, typename Body>
TOPKLAB_DEVICE void for_each_striped(Body body) {
#pragma unroll
  for (int turn = 0; turn < ceil_div(END, THREADS); ++turn) {
    const u32 number = turn * THREADS + threadIdx.x % THREADS;
    if (number < END) body(turn, number);
  }
}

// Copies the bias to shared memory in two steps, so that the first row's loads can start in between and the block waits
// for both at once. Past the last expert the bias is -inf. Otherwise the padding, whose sigmoid is 0, could win.
class BiasLoader {
  static constexpr int PADDED_EXPERTS = BIASED ? TEAM * ITEMS_PER_THREAD : 0;
  Bias::Bits items[ceil_div(TEAM * ITEMS_PER_THREAD, BLOCK_THREADS)];

 public:
  TOPKLAB_DEVICE explicit BiasLoader(const Bias::Bits* bias) {
    for_each_striped<PADDED_EXPERTS, BLOCK_THREADS>(
        [&](int turn, u32 expert) { items[turn] = expert < EXPERTS ? bias[expert] : Bias::bits(Bias::LOWEST); });
  }

  TOPKLAB_DEVICE void store(BlockMemory& memory) const {
    for_each_striped<PADDED_EXPERTS, BLOCK_THREADS>(
        [&](int turn, u32 expert) { item_of(memory.bias, expert) = bit_cast<u32>(float(Bias::value(items[turn]))); });
    if constexpr (BIASED) __syncthreads();
  }
};

}  // namespace topklab
