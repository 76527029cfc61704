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
constexpr bool FIRST_OF_TWO = SAME<Stage, keys>;
constexpr bool SECOND_OF_TWO = SAME<Stage, ranks>;
using Loaded = Vector<Bits, VECTOR>;
using BlockCascade = Cascade<Scope::BLOCK, PEEK, TRACE>;
using GlobalCascade = Cascade<Scope::DEVICE, PEEK, TRACE>;

// One thread's walk over its elements.
struct Walker {
  BlockCascade cascade;
  Stage stage;
  // The block's slots all hold at least this, so an entry that does not exceed it cannot win. It is the last entry that
  // this thread saw fall off the end of the slots or, with PEEK, saw in the last slot.
  u64 bound = EMPTY;

  TOPKLAB_DEVICE void offer(Bits bits, i64 index) {
    const u64 entry = stage.entry(Ranking::key(bits), index);
    if (PEEK && entry > bound) bound = cascade.last();
    if (entry > bound) bound = cascade.insert(entry);
  }

  // All loads are in flight before the first is used. Most elements then fail the quick test, which is one compare.
  TOPKLAB_DEVICE void whole_tile(const Bits* input, i64 stride, i64 first) {
    const u32 step = blockDim.x * VECTOR;
    Loaded loaded[LOADS];
    __syncwarp();  // lanes that diverged in the slots must meet again, or their loads would not coalesce
#pragma unroll
    for (int load = 0; load < LOADS; ++load)
      loaded[load] = Loaded::load_streaming(input + (first + load * step) * stride);
    if (PEEK) bound = cascade.last();
    const auto bound_value = Ranking::bound_value(stage.bound_key(bound));
#pragma unroll
    for (int i = 0; i < LOADS * VECTOR; ++i) {
      const Bits bits = loaded[i / VECTOR][i % VECTOR];
      if (Ranking::may_reach(Ranking::value(bits), bound_value)) offer(bits, first + i / VECTOR * step + i % VECTOR);
    }
  }

  TOPKLAB_DEVICE void last_tile(const Bits* input, i64 stride, i64 first, i64 length) {
    for (; first < length; first += blockDim.x * VECTOR)
#pragma unroll 1
      for (i64 index = first; index < min_of(first + VECTOR, length); ++index) offer(input[index * stride], index);
  }

  // The grid crosses the row in trips, and in a first or only pass block t takes tile t of every trip.
  //
  // A second pass needs only the tiles of the blocks that met a winner in the first, which are usually no more than k.
  // If it kept the same tiles, those few blocks would do all the work. So in each trip a block moves back by one tile:
  //
  //   tile             0 1 2 3   0 1 2 3   0 1 2 3
  //   first pass       0 1 2 3   0 1 2 3   0 1 2 3     <- the block that takes it
  //   second pass      0 1 2 3   1 2 3 0   2 3 0 1
  TOPKLAB_DEVICE void walk(const Row<Bits>& row, i64 stride, u32 block, u32 blocks, const u64* block_best) {
    const u32 tile_size = blockDim.x * VECTOR * LOADS;
    const u32 own_offset = threadIdx.x * VECTOR;
    i64 start = i64(block) * tile_size;
    for (u32 tile = block; start + tile_size <= row.length; start += i64(blocks) * tile_size) {
      if (!SECOND_OF_TWO || block_best[tile] >= stage.bound_key(EMPTY))
        whole_tile(row.input, stride, start + own_offset);
      if (SECOND_OF_TWO) {
        const u32 next = (tile ? tile : blocks) - 1;
        start += (i64(next) - tile) * tile_size;
        tile = next;
      }
    }
    last_tile(row.input, stride, start + own_offset, row.length);
  }
};

// The block's entry number i has i entries before it, so it can skip as many global slots. Until every block is done
// those slots are not in order, so an entry that only ties with the last one may still be needed further up.
TOPKLAB_DEVICE void merge(const GlobalCascade& cascade, u64 entry, int i) {
  if (!PEEK || (entry != EMPTY && entry >= cascade.last())) cascade.insert(entry, i);
}

extern "C" __global__ void __launch_bounds__(1024, 2) atomic_cascade(Tensors tensors, Layout layout, Scratch scratch) {
  const int k = layout.k;
  const int slot = threadIdx.x;
  const u32 row = blockIdx.x / scratch.blocks;
  const u32 block = blockIdx.x % scratch.blocks;
  u64* slots = &dynamic_shared<u64>();
  u64* winners = slots + k;
  if (slot < k) slots[slot] = EMPTY;
  if (SECOND_OF_TWO && slot < k) winners[slot] = scratch.winners[i64(row) * k + slot];
  __syncthreads();

  TOPKLAB_PHASE("insert");
  const Recorder recorders = Recorder{scratch.trace, k, scratch.trace_capacity}.at(row * (scratch.blocks + 1ll));
  Walker walker{{slots, k, recorders.at(block), block}, Stage(winners, k)};
  u64* block_best = scratch.block_best + i64(row) * scratch.blocks;
  walker.walk(Row<Bits>(tensors, layout, row), VECTOR > 1 ? 1 : layout.axis_stride, block, scratch.blocks, block_best);
  __syncthreads();

  TOPKLAB_PHASE("merge");
  if (slot >= k) return;
  if (TRACE) recorders.at(block).final_slots()[slot] = slots[slot];
  if (FIRST_OF_TWO && slot == 0) block_best[block] = slots[0];
  u64* global = (FIRST_OF_TWO ? scratch.winners : scratch.slots) + i64(row) * k;
  const GlobalCascade global_cascade{global, k, recorders.at(scratch.blocks), block};
  merge(global_cascade, slots[slot], slot);
}
