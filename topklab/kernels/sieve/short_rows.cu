// Short rows: a team of lanes holds a row in registers, and a warp holds several rows.
#include "common.cuh"
#include "topklab/vectors.cuh"
#include "topklab/warp.cuh"

constexpr int TEAM = PLAN_TEAM;              // lanes per row
constexpr int EACH = PLAN_EACH;              // elements per lane
constexpr int SLOTS_EACH = PLAN_SLOTS_EACH;  // ranking slots per lane
constexpr int WIDTH = PLAN_WIDTH;            // elements per load; rows are aligned to it and a multiple of it long
constexpr bool FULL = PLAN_FULL;             // rows are exactly TEAM * EACH long
constexpr int THREADS = 128, SLOTS = TEAM * SLOTS_EACH, LOADS = EACH / WIDTH;
using Items = Vector<Bits, EACH>;  // a lane's elements
using QuickTest = Cut<Ordering>;
using Mask = u32;  // one bit per element of a lane, as QuickTest lays them out

struct TeamMemory {
  union {
    u16 survivors[TEAM * EACH];  // positions
    Entry winners[SLOTS];
  };
  u32 bank_offset[TEAM];
};

TOPKLAB_DEVICE u32 member() { return threadIdx.x % TEAM; }
TOPKLAB_DEVICE u32 position_of(u32 element) { return (element / WIDTH * TEAM + member()) * WIDTH + element % WIDTH; }
TOPKLAB_DEVICE u32 team_count(Mask mask) { return broadcast<TEAM>(inclusive_scan<TEAM>(__popc(mask)), TEAM - 1); }

template <typename Test>
TOPKLAB_DEVICE Mask keys_where(const Items& items, Test test) {
  Mask mask = 0;
#pragma unroll
  for (int e = 0; e < EACH; ++e)
    if (test(Ordering::key(items[e]))) mask |= 1u << QuickTest::bit_of(e);
  return mask;
}

// Load the lane's elements, with the worst value past the row's end, and return those that are real.
TOPKLAB_DEVICE Mask load(const RowElements& row, Items& items) {
  using Loaded = Vector<Bits, WIDTH>;
  const u32 real = (u32(row.length) + (TEAM - 1 - member()) * WIDTH) / (TEAM * WIDTH);
  const Bits* const first = row.address(position_of(0));
  Loaded loaded[LOADS];
#pragma unroll
  for (int j = 0; j < LOADS; ++j)
    loaded[j] = FULL || j < real ? Loaded::load(first + row.offset(j * TEAM * WIDTH)) : Loaded::filled(row.worst());
  items = {};
#pragma unroll
  for (int j = 0; j < LOADS; ++j) items.set(j * WIDTH, loaded[j]);
  return QuickTest::first_elements(FULL ? EACH : real * WIDTH);
}

// Split the row into SLOTS groups. k of them hold an element as good as the k-th best of their bests, so no winner
// is worse than that. With twice as many groups as k, about 1.4 k elements reach it.
TOPKLAB_DEVICE Key certain_bound(const Items& items, u32 k) {
  Key bests[SLOTS_EACH];
  best_of_groups<Ordering>(items, bests);
  team_sort<TEAM>(bests);
  return item_at<TEAM>(bests, k - 1);
}

// Of the elements that tie with the bound, only the first few can win: drop the rest.
TOPKLAB_DEVICE Mask without_late_ties(const Items& items, Mask survivors, Key bound, u32 k) {
  Mask kept = survivors & QuickTest::above(bound).passing(items), tied = survivors & ~kept;
  if (bound >= Ordering::BEST_NUMBER || (Ordering::IS_FLOAT && !Ordering::MAXIMIZES)) {  // the quick test is not exact
    kept = survivors & keys_where(items, [&](Key key) { return key > bound; });
    tied = survivors & keys_where(items, [&](Key key) { return key == bound; });
  }
  for (u32 taken = team_count(kept), seen = WIDTH; __any_sync(ALL_LANES, taken < k && tied); seen += WIDTH) {
    const Mask in_load = tied & QuickTest::first_elements(seen);
    const u32 through_me = inclusive_scan<TEAM>(__popc(in_load));
    if (taken + through_me - __popc(in_load) < k) kept |= in_load;
    taken += broadcast<TEAM>(through_me, TEAM - 1), tied ^= in_load;
  }
  return kept;
}

// Sort the listed elements. If there are more than SLOTS, the k best stay and the other slots are filled again.
TOPKLAB_DEVICE void rank(const RowElements& row, const u16* list, u32 count, u32 k, Entry (&slots)[SLOTS_EACH]) {
  u32 kept = 0, done = 0;
  do {
    u32 positions[SLOTS_EACH];
    Bits bits[SLOTS_EACH];
#pragma unroll
    for (int i = 0; i < SLOTS_EACH; ++i) {
      const u32 slot = member() * SLOTS_EACH + i, number = done + slot - kept;
      if (slot < kept) continue;
      positions[i] = number < count ? list[number] : 0;
      bits[i] = number < count ? *row.address(positions[i]) : 0;
    }
#pragma unroll
    for (int i = 0; i < SLOTS_EACH; ++i) {
      const u32 slot = member() * SLOTS_EACH + i, number = done + slot - kept;
      if (slot >= kept) slots[i] = number < count ? row.entry(row.key(bits[i]), positions[i]) : 0;
    }
    team_sort<TEAM>(slots);
    done += SLOTS - kept, kept = k;
  } while (__any_sync(ALL_LANES, done < count));
}

extern "C" __global__ void __launch_bounds__(THREADS)
    short_rows(const Tensors tensors, const Layout layout, TraceRecord* trace) {
  __shared__ TeamMemory memories[THREADS / TEAM];
  TeamMemory& memory = memories[threadIdx.x / TEAM];
  const i64 number = i64(blockIdx.x) * (THREADS / TEAM) + threadIdx.x / TEAM;
  const u32 k = layout.k;
  await_previous_kernel();
  admit_next_kernel();
  // Teams past the last row repeat it without writing, since the warp's shuffles need them.
  const InputRow row(tensors, layout, min_of(number, layout.rows - 1));
  const RowElements elements = elements_of(row, layout, Codec());
  const bool records = TRACED && member() == 0 && number < layout.rows;

  Items items;
  Mask survivors = load(elements, items);
  Key bound = Ordering::WORST;
  if constexpr (EACH > SLOTS_EACH) {
    bound = certain_bound(items, k);
    survivors &= QuickTest::from(bound).passing(items);
  }
  if constexpr (TRACED) {
    const u32 reaching = team_count(survivors & keys_where(items, [&](Key key) { return key >= bound; }));
    if (records) trace[number] = {bound, EACH > SLOTS_EACH ? TraceRecord::ALL_TIES : TraceRecord::NO_KEY, reaching};
  }
  u32 through_me = inclusive_scan<TEAM>(__popc(survivors));
  // A second round of ranking is cheaper than looking for ties.
  if (EACH > SLOTS_EACH && __any_sync(ALL_LANES, through_me > 2 * SLOTS - k)) {
    survivors = without_late_ties(items, survivors, bound, k);
    through_me = inclusive_scan<TEAM>(__popc(survivors));
  }
  u16* listed = memory.survivors + through_me;
  for_each_set_bit(survivors, [&](u32 bit) { *--listed = position_of(QuickTest::element_of(bit)); });
  __syncwarp();
  Entry slots[SLOTS_EACH];
  rank(elements, memory.survivors, broadcast<TEAM>(through_me, TEAM - 1), k, slots);

  const Output output(tensors, layout, row, elements.codec);
  if constexpr (SLOTS_EACH == 1) {
    if (number < layout.rows && member() < k) output.write(member(), slots[0]);
  } else {  // through shared memory, so that neighbouring lanes write neighbouring winners
    __syncwarp();
#pragma unroll
    for (int i = 0; i < SLOTS_EACH; ++i) memory.winners[member() * SLOTS_EACH + i] = slots[i];
    __syncwarp();
    if (number >= layout.rows) return;
#pragma unroll 1
    for (u32 rank = member(); rank < k; rank += TEAM) output.write(rank, memory.winners[rank]);
  }
}
