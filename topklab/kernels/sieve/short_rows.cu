// Short rows: a team of lanes holds a row in registers, and a warp holds several rows.
#include "common.cuh"
#include "topklab/vectors.cuh"
#include "topklab/warp.cuh"

constexpr int TEAM = PLAN_TEAM;              // lanes per row
constexpr int EACH = PLAN_EACH;              // elements per lane
constexpr int SLOTS_EACH = PLAN_SLOTS_EACH;  // ranking slots per lane
constexpr int WIDTH = PLAN_WIDTH;            // elements per load; rows are aligned to it and a multiple of it long
constexpr int THREADS = 128, SLOTS = TEAM * SLOTS_EACH, LOADS = EACH / WIDTH;
using ValueOrder = Ordering::OfValues;
using Mask = u32;  // one bit per element of a lane

struct TeamMemory {
  union {
    u16 survivors[TEAM * EACH];  // positions
    Entry winners[SLOTS];
  };
  u32 bank_offset[TEAM];
};

TOPKLAB_DEVICE u32 member() { return threadIdx.x % TEAM; }
TOPKLAB_DEVICE u32 position_of(u32 element) { return (element / WIDTH * TEAM + member()) * WIDTH + element % WIDTH; }
TOPKLAB_DEVICE Key key_of(Value value) { return ValueOrder::key(bit_cast<Key>(value)); }
TOPKLAB_DEVICE u32 team_count(Mask mask) { return broadcast<TEAM>(running_sum<TEAM>(__popc(mask)), TEAM - 1); }

template <typename Test>
TOPKLAB_DEVICE Mask mask_where(const Value (&values)[EACH], Test test) {
  Mask mask = 0;
#pragma unroll
  for (int e = 0; e < EACH; ++e)
    if (test(values[e])) mask |= 1u << e;
  return mask;
}

// Load the lane's elements, with the worst value past the row's end, and return those that are real.
TOPKLAB_DEVICE Mask load(const RowElements& row, Value (&values)[EACH]) {
  using Loaded = Vector<Bits, WIDTH>;
  const u32 length = row.length, real = (length + (TEAM - 1 - member()) * WIDTH) / (TEAM * WIDTH);
  Loaded loaded[LOADS];
#pragma unroll
  for (int j = 0; j < LOADS; ++j) {
    loaded[j] = Loaded::of(Ordering::bits(Ordering::WORST));
    if (j < real) loaded[j] = Loaded::load(row.address(position_of(0)) + row.offset(j * TEAM * WIDTH));
  }
#pragma unroll
  for (int e = 0; e < EACH; ++e) values[e] = Ordering::value(loaded[e / WIDTH][e % WIDTH]);
  return (1ull << real * WIDTH) - 1;
}

// Split the row into SLOTS groups. k of them hold an element as good as the k-th best of their bests, so no winner
// is worse than that. With twice as many groups as k, about 1.4 k elements reach it.
TOPKLAB_DEVICE Key certain_bound(const Value (&values)[EACH], u32 k) {
  Key bests[SLOTS_EACH];
#pragma unroll
  for (int group = 0; group < SLOTS_EACH; ++group) {
    Value best = values[group];
#pragma unroll
    for (int e = group + SLOTS_EACH; e < EACH; e += SLOTS_EACH) best = Ordering::better(best, values[e]);
    bests[group] = key_of(best);
  }
  team_sort<TEAM>(bests);
  return item_at<TEAM>(bests, k - 1);
}

// Of the elements that tie with the bound, only the first few can win: drop the rest.
TOPKLAB_DEVICE Mask without_late_ties(const Value (&values)[EACH], Mask survivors, Key bound, u32 k) {
  Mask kept = survivors & mask_where(values, [&](Value value) { return key_of(value) > bound; });
  Mask tied = survivors & mask_where(values, [&](Value value) { return key_of(value) == bound; });
  u32 taken = team_count(kept);
  for (Mask load = (1u << WIDTH) - 1; __any_sync(ALL_LANES, taken < k && tied); tied &= ~load, load <<= WIDTH) {
    const u32 mine = __popc(tied & load), through_me = running_sum<TEAM>(mine);
    if (taken + through_me - mine < k) kept |= tied & load;
    taken += broadcast<TEAM>(through_me, TEAM - 1);
  }
  return kept;
}

TOPKLAB_DEVICE void list_positions(Mask mask, u16* list) {
  list += running_sum<TEAM>(__popc(mask)) - __popc(mask);
  for_bits(mask, [&](u32 element) { *list++ = position_of(element); });
}

// Sort the listed elements. If there are more than SLOTS, the k best stay and the other slots are filled again.
TOPKLAB_DEVICE void rank(const RowElements& row, const u16* list, u32 count, u32 k, Entry (&slots)[SLOTS_EACH]) {
  u32 kept = 0, done = 0;
  do {
#pragma unroll
    for (int i = 0; i < SLOTS_EACH; ++i) {
      const u32 slot = member() * SLOTS_EACH + i, number = done + slot - kept;
      const bool real = slot >= kept && number < count;
      const u32 position = real ? list[number] : 0;
      const Bits bits = real ? *row.address(position) : 0;
      if (slot >= kept) slots[i] = real ? row.entry(row.key(bits), position) : 0;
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
  if (PLAN_ADMIT == 1) admit_next_kernel();
  // Teams past the last row repeat it without writing, since the warp's shuffles need them.
  const Row<Bits> row(tensors, layout, lesser(number, layout.rows - 1));
  const RowElements elements = elements_of(row, layout, Part(row.length, 0, 1), Codec());

  Value values[EACH];
  Mask survivors = load(elements, values);
  if constexpr (EACH > SLOTS_EACH) {
    const Key bound = certain_bound(values, k);
    if constexpr (TRACED) {
      const u32 reaching =
          team_count(survivors & mask_where(values, [&](Value value) { return key_of(value) >= bound; }));
      if (member() == 0 && number < layout.rows) trace[number] = {bound, TraceRecord::ALL_TIES, reaching};
    }
    const Value cut = ValueOrder::cut(bound);
    survivors &= mask_where(values, [&](Value value) { return Ordering::may_reach(value, cut); });
    // A second round of ranking is cheaper than looking for ties.
    if (__any_sync(ALL_LANES, team_count(survivors) > 2 * SLOTS - k))
      survivors = without_late_ties(values, survivors, bound, k);
  } else if (TRACED && member() == 0 && number < layout.rows) {
    trace[number] = {0, TraceRecord::NO_KEY, u64(row.length)};
  }
  list_positions(survivors, memory.survivors);
  __syncwarp();
  Entry slots[SLOTS_EACH];
  rank(elements, memory.survivors, team_count(survivors), k, slots);

  // Through shared memory, so that neighbouring lanes write neighbouring winners.
  __syncwarp();
#pragma unroll
  for (int i = 0; i < SLOTS_EACH; ++i) memory.winners[member() * SLOTS_EACH + i] = slots[i];
  __syncwarp();
  if (number >= layout.rows) return;
#pragma unroll 1
  for (u32 rank = member(); rank < k; rank += TEAM)
    write_entry(tensors, layout, row, elements.codec, rank, memory.winners[rank]);
}
