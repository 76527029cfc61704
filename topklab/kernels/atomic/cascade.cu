// Top-k by atomic cascade. Each block keeps the best k of its share of a row in shared slots, then merges them into
// the row's global slots, which start out EMPTY. unpack.cu turns the slots into values and indices.
//
// Macros: FORMAT, LARGEST, STAGE (what the slots hold), VECTOR (elements per load), LOADS (per thread and tile),
// PEEK, TRACE.
#include "stages.cuh"
#include "topklab/keys.cuh"
#include "topklab/layout.cuh"
#include "topklab/vectors.cuh"

using namespace topklab;

using Ranking = Order<FORMAT, LARGEST>;
using Bits = Ranking::Bits;

struct Scratch {
  u64* slots;       // [rows, k]
  u64* winners;     // [rows, k]: the slots of the first of two passes
  u64* block_best;  // [rows, blocks]: each block's best key in that pass
  u64* trace;       // [rows, blocks + 1] Recorders: the blocks', then the global slots'
  int blocks;       // per row
  int trace_capacity;
};

using Stage = STAGE;
constexpr bool FIRST_OF_TWO = SAME<Stage, keys>, SECOND_OF_TWO = SAME<Stage, ranks>;
using Loaded = Vector<Bits, VECTOR>;
using BlockCascade = Cascade<Scope::BLOCK, PEEK, TRACE>;
using GlobalCascade = Cascade<Scope::DEVICE, PEEK, TRACE>;

// One thread's walk over its elements.
struct Walker {
  BlockCascade cascade;
  Stage stage;
  u64 floor = EMPTY;  // the block's slots all hold at least this

  TOPKLAB_DEVICE void offer(Bits bits, i64 index) {
    const u64 entry = stage.entry(Ranking::key(bits), index);
    if (PEEK && entry > floor) floor = cascade.last();
    if (entry > floor) floor = cascade.insert(entry);
  }

  // All loads are in flight before the first is used, and most tiles end with one compare per element.
  TOPKLAB_DEVICE void whole_tile(const Bits* input, i64 stride, i64 first) {
    const u32 step = blockDim.x * VECTOR;
    Loaded loaded[LOADS];
    __syncwarp();  // lanes that parted ways in the slots must load together again
#pragma unroll
    for (int load = 0; load < LOADS; ++load)
      loaded[load] = Loaded::load_streaming(input + (first + load * step) * stride);
    if (PEEK) floor = cascade.last();
    const auto cut = Ranking::bound_value(stage.least(floor));
#pragma unroll
    for (int i = 0; i < LOADS * VECTOR; ++i) {
      const Bits bits = loaded[i / VECTOR][i % VECTOR];
      if (Ranking::may_reach(Ranking::value(bits), cut)) offer(bits, first + i / VECTOR * step + i % VECTOR);
    }
  }

  TOPKLAB_DEVICE void last_tile(const Bits* input, i64 stride, i64 first, i64 length) {
    for (; first < length; first += blockDim.x * VECTOR)
#pragma unroll 1
      for (i64 index = first; index < min_of(first + VECTOR, length); ++index) offer(input[index * stride], index);
  }

  // In each trip over the grid, tile number t goes to block t. A second pass needs only the tiles of the blocks that
  // met a winner, usually no more than k; it moves the tiles on by one block per trip, so that all blocks share those.
  TOPKLAB_DEVICE void walk(const Row<Bits>& row, i64 stride, u32 block, u32 blocks, const u64* block_best) {
    const u32 size = blockDim.x * VECTOR * LOADS, mine = threadIdx.x * VECTOR;
    i64 start = i64(block) * size;
    for (u32 tile = block; start + size <= row.length; start += i64(blocks) * size) {
      if (!SECOND_OF_TWO || block_best[tile] >= stage.least(EMPTY)) whole_tile(row.input, stride, start + mine);
      if (SECOND_OF_TWO) {
        const u32 next = (tile ? tile : blocks) - 1;
        start += (i64(next) - tile) * size, tile = next;
      }
    }
    last_tile(row.input, stride, start + mine, row.length);
  }
};

// The block's entry number i has i entries before it, so it can skip as many global slots. Until every block is done
// those slots are not in order, so an entry that only ties with the last one may still be needed further up.
TOPKLAB_DEVICE void merge(const GlobalCascade& cascade, u64 entry, int i) {
  if (!PEEK || (entry != EMPTY && entry >= cascade.last())) cascade.insert(entry, i);
}

extern "C" __global__ void __launch_bounds__(1024, 2) atomic_cascade(Tensors tensors, Layout layout, Scratch scratch) {
  const int k = layout.k, slot = threadIdx.x;
  const u32 row = blockIdx.x / scratch.blocks, block = blockIdx.x % scratch.blocks;
  u64 *slots = &dynamic_shared<u64>(), *winners = slots + k;
  if (slot < k) slots[slot] = EMPTY;
  if (SECOND_OF_TWO && slot < k) winners[slot] = scratch.winners[i64(row) * k + slot];
  __syncthreads();

  const Recorder recorders = Recorder{scratch.trace, k, scratch.trace_capacity}.at(row * (scratch.blocks + 1ll));
  Walker walker{{slots, k, recorders.at(block), block}, Stage(winners, k)};
  u64* block_best = scratch.block_best + i64(row) * scratch.blocks;
  walker.walk(Row<Bits>(tensors, layout, row), VECTOR > 1 ? 1 : layout.axis_stride, block, scratch.blocks, block_best);
  __syncthreads();

  if (slot >= k) return;
  if (TRACE) recorders.at(block).final_slots()[slot] = slots[slot];
  if (FIRST_OF_TWO && slot == 0) block_best[block] = slots[0];
  u64* global = (FIRST_OF_TWO ? scratch.winners : scratch.slots) + i64(row) * k;
  merge({global, k, recorders.at(scratch.blocks), block}, slots[slot], slot);
}
