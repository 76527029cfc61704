// Short rows: a team of lanes holds a whole row in its registers, and a warp holds several rows.
//
// The team finds a certain bound, lists the positions of the survivors in shared memory, and sorts those with a bitonic
// network. The network has SLOTS slots, which is about 2k and usually far fewer than the row has elements.
//
// The members load neighbouring vectors. With TEAM = 4 and WIDTH = 2, the row's positions belong to them like this:
//
//   position   0 1   2 3   4 5   6 7   8 9   10 11   ...
//   member      0     1     2     3     0      1
//   item       0 1   0 1   0 1   0 1   2 3    2 3
#include "common.cuh"
#include "topklab/bound.cuh"
#include "topklab/vectors.cuh"
#include "topklab/warp.cuh"

constexpr int THREADS = 128;
constexpr int TEAM = PLAN_TEAM;                          // lanes per row
constexpr int ITEMS_PER_THREAD = PLAN_ITEMS_PER_THREAD;  // elements that a lane holds
constexpr int SLOTS_PER_THREAD = PLAN_SLOTS_PER_THREAD;  // entries that a lane holds in the sort
constexpr int WIDTH = PLAN_WIDTH;  // elements per load; rows are aligned to it, and a multiple of it long
constexpr bool FULL = PLAN_FULL;   // rows are exactly TEAM * ITEMS_PER_THREAD long
constexpr int SLOTS = TEAM * SLOTS_PER_THREAD;
constexpr int LOADS = ITEMS_PER_THREAD / WIDTH;
constexpr int ROWS_PER_BLOCK = THREADS / TEAM;
constexpr bool HAS_BOUND = ITEMS_PER_THREAD > SLOTS_PER_THREAD;  // otherwise the sort takes the whole row at once

using Items = Vector<Bits, ITEMS_PER_THREAD>;
using Mask = u32;  // one bit for each of a lane's items, laid out as in QuickTest

struct TeamMemory {
  union {
    u16 survivor_positions[TEAM * ITEMS_PER_THREAD];
    Entry winners[SLOTS];
  };
  u32 padding[TEAM];  // without it, the lists of a warp's teams would all start in the same bank
};

TOPKLAB_DEVICE u32 member() { return threadIdx.x % TEAM; }
TOPKLAB_DEVICE u32 position_of(u32 item) { return (item / WIDTH * TEAM + member()) * WIDTH + item % WIDTH; }

// The number of bits that are set in the masks of the whole team.
TOPKLAB_DEVICE u32 team_count(Mask mask) { return broadcast<TEAM>(inclusive_scan<TEAM>(__popc(mask)), TEAM - 1); }

// The mask of the items whose keys satisfy a predicate. Unlike the quick test it is exact, and slow.
template <typename Predicate>
TOPKLAB_DEVICE Mask keys_where(const Items& items, Predicate predicate) {
  Mask mask = 0;
#pragma unroll
  for (int i = 0; i < ITEMS_PER_THREAD; ++i)
    if (predicate(Ordering::key(items[i]))) mask |= 1u << RowTest::bit_of(i);
  return mask;
}

// Load the lane's items, with the worst value in those past the row's end. Return the mask of those within the row.
TOPKLAB_DEVICE Mask load_items(const RowSegment& row, Items& items) {
  using Loaded = Vector<Bits, WIDTH>;
  const u32 valid_loads = (u32(row.length) + (TEAM - 1 - member()) * WIDTH) / (TEAM * WIDTH);
  const Bits* const first = row.address(position_of(0));
  Loaded loaded[LOADS];
#pragma unroll
  for (int j = 0; j < LOADS; ++j) {
    const bool is_valid = FULL || j < valid_loads;
    loaded[j] = is_valid ? Loaded::load(first + row.offset(j * TEAM * WIDTH)) : Loaded::filled(row.worst());
  }
  items = {};
#pragma unroll
  for (int j = 0; j < LOADS; ++j) items.set(j * WIDTH, loaded[j]);
  return RowTest::first_elements(FULL ? ITEMS_PER_THREAD : valid_loads * WIDTH);
}

// Divide the row into SLOTS groups, and return the k-th best of the groups' best keys. At least k elements reach it, so
// no winner is worse. With twice as many groups as k, about 1.4 k elements reach it.
TOPKLAB_DEVICE Key certain_bound(const Items& items, u32 k) {
  Key bests[SLOTS_PER_THREAD];
  best_of_groups<Ordering>(items, bests);
  team_sort<TEAM>(bests);
  return item_at<TEAM>(bests, k - 1);
}

// The bound here is a bare key, so all its ties survive. Only the earliest of them can win. Return the survivors
// that are above the bound, and ties in the row's order until there are at least k.
TOPKLAB_DEVICE Mask without_late_ties(const Items& items, Mask survivors, Key bound, u32 k) {
  Mask kept = survivors & RowTest::above(bound).passing(items);
  Mask tied = survivors & ~kept;
  // The quick test cannot go above the best number, and it passes NaNs, which are the worst where the smallest win.
  // It would count those as above the bound, and too few ties would be kept. In these cases only the keys can tell.
  if (bound >= Ordering::BEST_NUMBER || (Ordering::IS_FLOAT && !Ordering::MAXIMIZES)) {
    kept = survivors & keys_where(items, [&](Key key) { return key > bound; });
    tied = survivors & keys_where(items, [&](Key key) { return key == bound; });
  }

  // The row's order is load by load, and within a load member by member.
  u32 counted = team_count(kept);
  for (u32 load_end = WIDTH; __any_sync(ALL_LANES, counted < k && tied); load_end += WIDTH) {
    const Mask tied_in_load = tied & RowTest::first_elements(load_end);
    const u32 inclusive_count = inclusive_scan<TEAM>(__popc(tied_in_load));
    const u32 before_mine = counted + inclusive_count - __popc(tied_in_load);
    if (before_mine < k) kept |= tied_in_load;
    counted += broadcast<TEAM>(inclusive_count, TEAM - 1);
    tied ^= tied_in_load;
  }
  return kept;
}

// Sort the `count` elements at the listed positions, and leave the best in `slots`. They are loaded again, from the
// cache, because the lane that sorts an element is not the one that holds it.
//
// If there are more than SLOTS, it takes several rounds. The k best stay in their slots, and the others are refilled.
TOPKLAB_DEVICE void sort_survivors(const RowSegment& row, const u16* list, u32 count, u32 k,
                                   Entry (&slots)[SLOTS_PER_THREAD]) {
  u32 kept = 0;  // slots that hold the best of earlier rounds
  u32 done = 0;  // elements of the list that earlier rounds took
  do {
    // There are two loops so that all loads are in flight before the first is used.
    u32 positions[SLOTS_PER_THREAD];
    Bits bits[SLOTS_PER_THREAD];
#pragma unroll
    for (int i = 0; i < SLOTS_PER_THREAD; ++i) {
      const u32 slot = member() * SLOTS_PER_THREAD + i;
      const u32 in_list = done + slot - kept;
      if (slot < kept) continue;
      positions[i] = in_list < count ? list[in_list] : 0;
      bits[i] = in_list < count ? *row.address(positions[i]) : 0;
    }
#pragma unroll
    for (int i = 0; i < SLOTS_PER_THREAD; ++i) {
      const u32 slot = member() * SLOTS_PER_THREAD + i;
      const u32 in_list = done + slot - kept;
      if (slot >= kept) slots[i] = in_list < count ? row.entry(row.key(bits[i]), positions[i]) : 0;
    }
    team_sort<TEAM>(slots);
    done += SLOTS - kept;
    kept = k;
  } while (__any_sync(ALL_LANES, done < count));
}

extern "C" __global__ void __launch_bounds__(THREADS)
    short_rows(const Tensors tensors, const Layout layout, TraceRecord* trace) {
  __shared__ TeamMemory memories[ROWS_PER_BLOCK];
  TeamMemory& memory = memories[threadIdx.x / TEAM];
  const i64 row_number = i64(blockIdx.x) * ROWS_PER_BLOCK + threadIdx.x / TEAM;
  const u32 k = layout.k;
  await_previous_kernel();
  admit_next_kernel();
  // A team past the last row cannot leave, because the warp's shuffles need it. It repeats that row without writing.
  const InputRow row(tensors, layout, min_of(row_number, layout.rows - 1));
  const RowSegment segment = segment_of(row, layout, Codec());
  const bool writes_trace = TRACED && member() == 0 && row_number < layout.rows;

  // Load, find the bound, and filter.
  TOPKLAB_PHASE("load");
  Items items;
  Mask survivors = load_items(segment, items);
  Key bound = Ordering::WORST;
  if constexpr (HAS_BOUND) {
    TOPKLAB_PHASE("bound");
    bound = certain_bound(items, k);
    TOPKLAB_PHASE("filter");
    survivors &= RowTest::at_least(bound).passing(items);
  }
  if constexpr (TRACED) {
    const u32 reaching = team_count(survivors & keys_where(items, [&](Key key) { return key >= bound; }));
    if (writes_trace) trace[row_number] = {bound, HAS_BOUND ? TraceRecord::ALL_TIES : TraceRecord::NO_KEY, reaching};
  }

  // List the survivors. Dropping the ties that come too late to win costs more than a second round of sorting. So they
  // are dropped only if the sort would otherwise need a third round.
  u32 list_end = inclusive_scan<TEAM>(__popc(survivors));  // of this lane's stretch of the list
  const u32 fit_in_two_rounds = 2 * SLOTS - k;
  if (HAS_BOUND && __any_sync(ALL_LANES, list_end > fit_in_two_rounds)) {
    survivors = without_late_ties(items, survivors, bound, k);
    list_end = inclusive_scan<TEAM>(__popc(survivors));
  }
  u16* listed = memory.survivor_positions + list_end;
  for_each_set_bit(survivors, [&](u32 bit) {
    --listed;
    *listed = position_of(RowTest::element_of(bit));
  });
  __syncwarp();

  // Rank, and write.
  TOPKLAB_PHASE("rank");
  Entry slots[SLOTS_PER_THREAD];
  const u32 count = broadcast<TEAM>(list_end, TEAM - 1);
  sort_survivors(segment, memory.survivor_positions, count, k, slots);
  TOPKLAB_PHASE("write");
  const Output output(tensors, layout, row, segment.codec);
  if constexpr (SLOTS_PER_THREAD == 1) {
    if (row_number < layout.rows && member() < k) output.write(member(), slots[0]);
  } else {
    // A lane holds neighbouring ranks. They pass through shared memory so that neighbouring lanes write them instead,
    // which coalesces the stores.
    __syncwarp();
#pragma unroll
    for (int i = 0; i < SLOTS_PER_THREAD; ++i) memory.winners[member() * SLOTS_PER_THREAD + i] = slots[i];
    __syncwarp();
    if (row_number >= layout.rows) return;
#pragma unroll 1
    for (u32 rank = member(); rank < k; rank += TEAM) output.write(rank, memory.winners[rank]);
  }
}
