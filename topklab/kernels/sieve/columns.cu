// Top-k along an axis that is not the last. There a row's own elements lie far apart, but those of neighbouring rows
// lie side by side. So a block takes 32 neighbouring rows, one for each lane, and its warps share out the positions
// along the axis:
//
//                 lane 0   lane 1   ...   lane 31
//   position 0      warp 0's coalesced load
//   position 1      warp 1's
//   ...
//
// Each row has a certain bound, and a small list of survivors in shared memory. When any list fills, all of them drop
// to their k best, and each bound rises to its row's k-th best.
#include "thread_items.cuh"

constexpr int WARPS = PLAN_WARPS;
constexpr int THREADS = WARPS * WARP_THREADS;
constexpr int MIN_BLOCKS_PER_SM = sizeof(Entry) == 8 ? 1024 / THREADS : 1;
constexpr int ITEMS_PER_THREAD = sizeof(Bits) == 8 ? 8 : 16;
constexpr int TILE_POSITIONS = WARPS * ITEMS_PER_THREAD;

// For sorting, the block regroups into 32 teams of WARPS lanes, and each team sorts one list.
constexpr int SLOTS_PER_THREAD = 8;
constexpr int SLOTS = WARPS * SLOTS_PER_THREAD;  // of a list

using TileItems = ThreadItems<WARPS, ITEMS_PER_THREAD>;

struct Settings {
  Entry* candidates;  // k for each row and part, if there are several parts
  TraceRecord* trace;
  u32 parts;  // of a row
  u32 index_bits;
};

struct Lists {
  Entry entries[WARP_THREADS][SLOTS + 1];  // the extra slot makes the lanes' lists start in different banks
  u32 counts[WARP_THREADS];                // above SLOTS after an overflow
};

// Sort every list and shorten it to k entries. A list that has fewer is filled up with 0. The caller needs a barrier
// before it, and it ends with one.
TOPKLAB_DEVICE void keep_best(Lists& lists, u32 k) {
  const u32 list = threadIdx.x / WARPS;
  const u32 member = threadIdx.x % WARPS;
  const u32 count = lists.counts[list];
  Entry slots[SLOTS_PER_THREAD];
#pragma unroll
  for (int i = 0; i < SLOTS_PER_THREAD; ++i)
    slots[i] = i * WARPS + member < count ? lists.entries[list][i * WARPS + member] : 0;
  team_sort<WARPS>(slots);
  __syncwarp();
#pragma unroll
  for (int i = 0; i < SLOTS_PER_THREAD; ++i)
    if (member * SLOTS_PER_THREAD + i < k) lists.entries[list][member * SLOTS_PER_THREAD + i] = slots[i];
  if (member == 0) lists.counts[list] = min_of(count, k);
  __syncthreads();
}

// After keep_best: the k-th best of this lane's list, or NO_BOUND if it has fewer.
TOPKLAB_DEVICE Entry kth_best(const Lists& lists, u32 k) {
  return max_of(lists.entries[lane_id()][k - 1], Entry(NO_BOUND));
}

// The first bound of this lane's row: the k-th best of SLOTS elements that are spread evenly over `span` positions.
TOPKLAB_DEVICE Entry certain_bound(Lists& lists, const RowSegment& row, u32 span, u32 k) {
  const u32 warp = threadIdx.x / WARP_THREADS;
  const u32 spacing = (span + SLOTS - 1) / SLOTS;
  Bits loaded[SLOTS_PER_THREAD];
#pragma unroll
  for (int i = 0; i < SLOTS_PER_THREAD; ++i) {
    const u32 position = (i * WARPS + warp) * spacing;
    if (position < row.length) loaded[i] = *row.address(position);
  }
#pragma unroll
  for (int i = 0; i < SLOTS_PER_THREAD; ++i) {
    const u32 position = (i * WARPS + warp) * spacing;
    lists.entries[lane_id()][i * WARPS + warp] = position < row.length ? row.entry(row.key(loaded[i]), position) : 0;
  }
  if (warp == 0) lists.counts[lane_id()] = SLOTS;
  __syncthreads();
  keep_best(lists, k);
  const Entry bound = kth_best(lists, k);
  // The filter will meet these elements again. If they stayed in the list, they would be there twice.
  if (warp == 0) lists.counts[lane_id()] = 0;
  __syncthreads();
  return bound;
}

// Of the items in the mask `pending`, append those that reach the bound to this lane's list. If the list fills, stop,
// and return the mask of the items that are still pending.
TOPKLAB_DEVICE u32 append(Lists& lists, const TileItems& items, u32 pending, Entry bound) {
  while (pending) {
    const u32 bit = bit_width(pending) - 1;
    const Entry entry = items.entry(bit);
    if (entry >= bound) {
      const u32 slot = atomicAdd(&lists.counts[lane_id()], 1);
      if (slot >= SLOTS) break;
      lists.entries[lane_id()][slot] = entry;
    }
    pending ^= 1u << bit;
  }
  return pending;
}

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS_PER_SM)
    columns(const Tensors tensors, const Layout layout, const Settings settings) {
  Lists& lists = dynamic_shared<Lists>();
  const u32 blocks_per_part = gridDim.x / settings.parts;
  const u32 part = blockIdx.x / blocks_per_part;
  const i64 row_number = i64(blockIdx.x % blocks_per_part) * WARP_THREADS + lane_id();
  const u32 warp = threadIdx.x / WARP_THREADS;
  const u32 k = layout.k;
  const Codec codec(settings.index_bits);
  await_previous_kernel();
  // A lane past the last row repeats that row, and writes nothing.
  const InputRow row(tensors, layout, min_of(row_number, layout.rows - 1));

  // All lanes must take the same number of tiles, or some would miss a barrier. So the parts are laid out for the
  // longest of the 32 rows, and `span` is the length of this block's part. Each lane then cuts its own segment short
  // where its row ends.
  RowSegment segment = segment_of(row, layout, codec);
  segment.length = __reduce_max_sync(ALL_LANES, u32(row.length));
  segment = part_of(segment, part, settings.parts);
  const u32 span = segment.length;
  segment.length = max_of(0ll, min_of(i64(span), row.length - i64(segment.first_index)));
  const u32 tiles = (span + TILE_POSITIONS - 1) / TILE_POSITIONS;

  TOPKLAB_PHASE("bound");
  Entry bound = certain_bound(lists, segment, span, k);
  if (TRACED && warp == 0 && row_number < layout.rows) {
    u32 reaching = 0;
    for (u32 position = 0; position < segment.length; ++position)
      reaching += segment.entry(segment.key(*segment.address(position)), position) >= bound;
    settings.trace[row_number * settings.parts + part] = TraceRecord::of(bound, codec, reaching);
  }

  // The tiles are taken from the two ends in turn. Read from one end, an ascending row would beat its bound with every
  // element. This way a sorted row shows its winners in the first two tiles.
  TOPKLAB_PHASE("filter");
  RowTest with_ties = segment.test_with_ties(bound);
  for (u32 turn = 0; turn < tiles; ++turn) {
    const u32 tile = turn % 2 ? tiles - 1 - turn / 2 : turn / 2;
    const TileItems items(segment, tile * TILE_POSITIONS + warp);
    u32 pending = items.may_reach(bound, with_ties);
    while (true) {
      pending = append(lists, items, pending, bound);
      if (!__syncthreads_or(pending)) break;
      keep_best(lists, k);
      bound = max_of(bound, kth_best(lists, k));
      with_ties = segment.test_with_ties(bound);
      __syncthreads();
    }
  }

  TOPKLAB_PHASE("rank");
  admit_next_kernel();
  keep_best(lists, k);
  TOPKLAB_PHASE("write");
  if (row_number >= layout.rows) return;
  const Output output(tensors, layout, row, codec);
  for (u32 rank = warp; rank < k; rank += WARPS) {
    const Entry entry = lists.entries[lane_id()][rank];
    if (settings.parts > 1) {  // long_rows.cu merges the parts
      settings.candidates[(row_number * settings.parts + part) * k + candidate_slot(rank, part, k)] = entry;
    } else {
      output.write(rank, entry);
    }
  }
}
