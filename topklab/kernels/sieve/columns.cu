// An axis that is not last: a block takes 32 neighbouring rows, one per lane, and its warps share out the axis.
//
// Each row has a small list of survivors. When one fills, all are cut down to their k best and the bounds rise.
// Batches are taken from both ends in turn, so a sorted row raises its bound at once.
#include "batch.cuh"

constexpr int WARPS = PLAN_WARPS, THREADS = WARPS * WARP_THREADS, IN_FLIGHT = sizeof(Bits) == 8 ? 8 : 16;
constexpr int SLOTS_EACH = 8, SLOTS = WARPS * SLOTS_EACH;  // a team of WARPS lanes sorts one list

using ColumnBatch = Batch<WARPS, IN_FLIGHT>;

struct Settings {
  Entry* candidates;  // k per row and part, if there are several parts
  TraceRecord* trace;
  u32 parts, index_bits;
};

struct Shared {
  Entry lists[WARP_THREADS][SLOTS + 1];  // padded, so that the lanes' lists start in different banks
  u32 counts[WARP_THREADS];
};

// Sort every list and cut it to k entries, the missing ones 0. Needs a barrier before; holds one at its end.
TOPKLAB_DEVICE void keep_best(Shared& shared, u32 k) {
  const u32 list = threadIdx.x / WARPS, member = threadIdx.x % WARPS, count = shared.counts[list];
  Entry slots[SLOTS_EACH];
#pragma unroll
  for (int i = 0; i < SLOTS_EACH; ++i)
    slots[i] = i * WARPS + member < count ? shared.lists[list][i * WARPS + member] : 0;
  team_sort<WARPS>(slots);
  __syncwarp();
#pragma unroll
  for (int i = 0; i < SLOTS_EACH; ++i)
    if (member * SLOTS_EACH + i < k) shared.lists[list][member * SLOTS_EACH + i] = slots[i];
  if (member == 0) shared.counts[list] = min_of(count, k);
  __syncthreads();
}

TOPKLAB_DEVICE Entry kth_best(const Shared& shared, u32 k) {
  return max_of(shared.lists[lane_id()][k - 1], Entry(NO_BOUND));
}

// The k-th best of SLOTS elements spread over the `span` positions of the block's part.
TOPKLAB_DEVICE Entry certain_bound(Shared& shared, const RowElements& row, u32 span, u32 k) {
  const u32 warp = threadIdx.x / WARP_THREADS, spacing = (span + SLOTS - 1) / SLOTS;
  Bits loaded[SLOTS_EACH];
#pragma unroll
  for (int i = 0; i < SLOTS_EACH; ++i)
    if (const u32 position = (i * WARPS + warp) * spacing; position < row.length) loaded[i] = *row.address(position);
#pragma unroll
  for (int i = 0; i < SLOTS_EACH; ++i) {
    const u32 position = (i * WARPS + warp) * spacing;
    shared.lists[lane_id()][i * WARPS + warp] = position < row.length ? row.entry(row.key(loaded[i]), position) : 0;
  }
  if (warp == 0) shared.counts[lane_id()] = SLOTS;
  __syncthreads();
  keep_best(shared, k);
  const Entry bound = kth_best(shared, k);
  if (warp == 0) shared.counts[lane_id()] = 0;  // the filter meets the sampled elements again
  __syncthreads();
  return bound;
}

// Append the pending elements of a batch to the lane's list, and return those that found no room.
TOPKLAB_DEVICE u32 append(Shared& shared, const ColumnBatch& batch, u32 pending, Entry bound) {
  while (pending) {
    const u32 bit = bit_width(pending) - 1;
    const Entry entry = batch.entry(bit);
    if (entry >= bound) {
      const u32 slot = atomicAdd(&shared.counts[lane_id()], 1);
      if (slot >= SLOTS) break;
      shared.lists[lane_id()][slot] = entry;
    }
    pending ^= 1u << bit;
  }
  return pending;
}

extern "C" __global__ void __launch_bounds__(THREADS, sizeof(Entry) == 8 ? 1024 / THREADS : 1)
    columns(const Tensors tensors, const Layout layout, const Settings settings) {
  Shared& shared = dynamic_shared<Shared>();
  const u32 tiles = gridDim.x / settings.parts, part_number = blockIdx.x / tiles;
  const i64 number = i64(blockIdx.x % tiles) * WARP_THREADS + lane_id();
  const u32 warp = threadIdx.x / WARP_THREADS, k = layout.k;
  const Codec codec(settings.index_bits);
  await_previous_kernel();
  const InputRow row(tensors, layout, min_of(number, layout.rows - 1));
  // The lanes move in step, so the work is laid out for the longest row.
  RowElements elements = elements_of(row, layout, codec);
  elements.length = __reduce_max_sync(ALL_LANES, u32(row.length));
  elements = part_of(elements, part_number, settings.parts);
  const u32 span = elements.length;
  elements.length = max_of(0ll, min_of(i64(span), row.length - i64(elements.first)));

  const u32 batches = (span + WARPS * IN_FLIGHT - 1) / (WARPS * IN_FLIGHT);

  Entry bound = certain_bound(shared, elements, span, k);
  if (TRACED && warp == 0 && number < layout.rows) {
    u32 reaching = 0;
    for (u32 position = 0; position < elements.length; ++position)
      reaching += elements.entry(elements.key(*elements.address(position)), position) >= bound;
    settings.trace[number * settings.parts + part_number] = TraceRecord::of(bound, codec, reaching);
  }

  QuickTest with_ties = elements.cut_with_ties(bound);
  for (u32 turn = 0; turn < batches; ++turn) {
    const u32 start = (turn % 2 ? batches - 1 - turn / 2 : turn / 2) * WARPS * IN_FLIGHT + warp;
    const ColumnBatch batch(elements, start);
    u32 pending = batch.may_reach(bound, with_ties);
    while (__syncthreads_or(pending = append(shared, batch, pending, bound))) {
      keep_best(shared, k);
      bound = max_of(bound, kth_best(shared, k)), with_ties = elements.cut_with_ties(bound);
      __syncthreads();
    }
  }

  admit_next_kernel();
  keep_best(shared, k);
  if (number >= layout.rows) return;
  const Output output(tensors, layout, row, codec);
  for (u32 rank = warp; rank < k; rank += WARPS) {
    const Entry entry = shared.lists[lane_id()][rank];
    if (settings.parts > 1)
      settings.candidates[(number * settings.parts + part_number) * k + candidate_slot(rank, part_number, k)] = entry;
    else output.write(rank, entry);
  }
}
