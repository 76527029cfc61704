// Writing a row's result. A position in the window gets the row's offset added, and then its page is looked up.
#pragma once
#include "topklab/vectors.cuh"

using namespace topklab;

constexpr bool HAS_TABLE = PLAN_HAS_TABLE;

// launch.py computes the last three members from the page size and the table's width.
struct PageTable {
  const int* pages;
  i64 row_stride;   // in ints
  u32 page_stride;  // in ints. It is 2 for an int64 table, of whose entries only the low word can affect an int32.
  u32 page_size;
  u32 covered;  // the positions that a row of the table has pages for, but at most 2^31
  // For any q below 2^31, (q * multiplier) >> shift is q / page_size. A division would take twenty instructions.
  u32 multiplier;
  u32 shift;
};

class IndexWriter {
  const PageTable& table;
  const int* const pages;  // of this row
  const i64 offset;
  int* const slots;

  TOPKLAB_DEVICE int index_of(u32 position) const {
    const u64 shifted = u64(offset) + position;  // A negative sum becomes huge, and so lies outside any table.
    if (!HAS_TABLE) return shifted;
    const bool is_covered = shifted < table.covered;
    const u32 page = (u64(u32(shifted)) * table.multiplier) >> table.shift;
    const u32 within_page = u32(shifted) - page * table.page_size;
    const u32 physical_page = is_covered ? load_global(pages + u64(page) * table.page_stride) : 0;
    return is_covered ? physical_page * table.page_size + within_page : -1;
  }

 public:
  static constexpr u32 EMPTY = ~0u;  // as a position

  TOPKLAB_DEVICE IndexWriter(const PageTable& table, u32 row, i64 offset, int* slots)
      : table(table), pages(table.pages + row * table.row_stride), offset(offset), slots(slots) {}

  TOPKLAB_DEVICE void write(u32 slot, u32 position) const { slots[slot] = index_of(position); }

  // With all threads of the block: write position_of(i) to the slot first + i, for each i below count.
  template <int THREADS, typename PositionOf>
  TOPKLAB_DEVICE void write_run(u32 first, u32 count, PositionOf position_of) const {
    constexpr int IN_FLIGHT = 4;
#pragma unroll 1
    for (u32 i = threadIdx.x; i < count; i += IN_FLIGHT * THREADS) {
      int indices[IN_FLIGHT];  // There are two loops so that no look into the table waits for a store.
#pragma unroll
      for (int j = 0; j < IN_FLIGHT; ++j) {
        const u32 position = i + j * THREADS < count ? position_of(i + j * THREADS) : EMPTY;
        indices[j] = position == EMPTY ? -1 : index_of(position);
      }
      int* const at = slots + first + i;
#pragma unroll
      for (int j = 0; j < IN_FLIGHT; ++j)
        if (i + j * THREADS < count) at[j * THREADS] = indices[j];
    }
  }
};
