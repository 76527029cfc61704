// A thread's elements at start, start + STEP and so on, in registers. Any stride and alignment will do.
#pragma once
#include "common.cuh"
#include "topklab/warp.cuh"

using QuickTest = Cut<Ordering>;

template <int STEP, int COUNT>
class Batch {
  using Items = Vector<Bits, COUNT>;
  using Word = typename Items::Word;

  const RowElements& row;
  const u32 start, real;  // the first `real` lie within the row
  Items items = {};

  // items[number], without the local memory that a run-time index would cost.
  template <int PARTS = COUNT / Items::PER_WORD, int HALF = 16>
  static TOPKLAB_DEVICE Word pick(const Word* parts, u32 number) {
    if constexpr (PARTS == 1) {
      return parts[0] >> number % Items::PER_WORD * BITS<Bits>;
    } else if constexpr (PARTS <= HALF) {
      return pick<PARTS, HALF / 2>(parts, number);
    } else {
      const Word low = pick<HALF, HALF / 2>(parts, number), high = pick<PARTS - HALF, HALF / 2>(parts + HALF, number);
      return number & HALF * Items::PER_WORD ? high : low;
    }
  }

  // How many of the positions lie before `end`.
  TOPKLAB_DEVICE u32 count_before(u32 end) const {
    return min_of((max_of(end, start) - start + STEP - 1) / STEP, u32(COUNT));
  }

 public:
  TOPKLAB_DEVICE Batch(const RowElements& row, u32 start) : row(row), start(start), real(count_before(row.length)) {
    Bits loaded[COUNT];
    const Bits* at = row.address(start);
    if (__all_sync(ALL_LANES, real == COUNT)) {
#pragma unroll
      for (int j = 0; j < COUNT; ++j, at += row.offset(STEP)) loaded[j] = __ldcs(at);
    } else {
#pragma unroll
      for (int j = 0; j < COUNT; ++j, at += row.offset(STEP)) loaded[j] = j < real ? __ldcs(at) : row.worst();
    }
#pragma unroll
    for (int j = 0; j < COUNT; ++j) items.set(j, loaded[j]);
  }

  // Of the element that a bit of a mask stands for.
  TOPKLAB_DEVICE Entry entry(u32 bit) const {
    const u32 j = QuickTest::element_of(bit);
    return row.entry(row.key(pick(items.words, j)), start + j * STEP);
  }

  // A mask of the elements that may reach the bound. `with_ties` is the bound's cut.
  TOPKLAB_DEVICE u32 may_reach(Entry bound, QuickTest with_ties) const {
    u32 mask = with_ties.passing(items) & QuickTest::first_elements(real);
    if (__popc(mask) > 4)  // many of them may be ties that come too late to win
      mask &= row.cut_without_ties(bound).passing(items) | QuickTest::first_elements(count_before(row.ties_end(bound)));
    return mask;
  }

  // The greatest entry; 0 if there is none.
  TOPKLAB_DEVICE Entry best() const {
    Key best[1];
    best_of_groups<Ordering>(items, best);
    u32 mask = QuickTest::from(best[0]).passing(items);
    if (Ordering::IS_FLOAT &&
        (!Ordering::MAXIMIZES || best[0] > Ordering::BEST_NUMBER)) {  // the quick test is not exact
      mask = 0;
#pragma unroll
      for (int j = 0; j < COUNT; ++j) mask |= u32(row.key(items[j]) == best[0]) << QuickTest::bit_of(j);
    }
    return real ? row.entry(best[0], start + QuickTest::first_element_in(mask) * STEP) : 0;
  }
};
