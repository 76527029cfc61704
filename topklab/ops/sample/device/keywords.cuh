// The keywords of `sample` and `logprobs`. Each is one number for all rows, or a tensor with an entry for each.
#pragma once
#include "topklab/vectors.cuh"
#include "topklab/warp.cuh"

using namespace topklab;

struct Keyword {
  const u32* per_row;  // null if the keyword is a number
  u32 stride;          // in entries; 0 if one entry serves all rows
  u32 is_wide;         // the entries have 64 bits, and not 32
  i64 number;          // for a float, its bits
};

// One row's keywords, spread over the lanes of each warp. Lanes 2i and 2i + 1 hold the two halves of keyword i.
//
// So one instruction loads them all, and nothing waits for it until a keyword is asked for. If every thread loaded all
// of them for itself, the first loads of logits would have to wait behind some 150 instructions and two round trips.
class RowKeywords {
  const u32* source = nullptr;
  u32 word = 0;
  u32 shift = 0;  // 31 in a lane that makes its upper half from the sign of a 32-bit entry

  TOPKLAB_DEVICE u32 word_of(int lane) const { return broadcast<WARP_THREADS>(int(word) >> shift, lane); }

  // It selects member by member. Selecting whole structs would make the compiler copy them all to local memory, and
  // index that.
  static TOPKLAB_DEVICE void take_if(bool is_mine, Keyword offered, Keyword& mine) {
    mine.per_row = is_mine ? offered.per_row : mine.per_row;
    mine.stride = is_mine ? offered.stride : mine.stride;
    mine.is_wide = is_mine ? offered.is_wide : mine.is_wide;
    mine.number = is_mine ? offered.number : mine.number;
  }

 public:
  // This reads no global memory, so it may run before the previous kernel has ended.
  template <typename... Keywords>
  TOPKLAB_DEVICE RowKeywords(u32 row, Keywords... keywords) {
    Keyword mine = {};
    int place = 0;
    const auto offer = [&](Keyword keyword) {
      take_if(lane_id() / 2 == place, keyword, mine);
      ++place;
    };
    (offer(keywords), ...);
    const u32 is_upper = lane_id() % 2;
    word = u32(mine.number >> (32 * is_upper));
    if (mine.per_row) {
      source = mine.per_row + ((u64(row) * mine.stride) << mine.is_wide) + (is_upper & mine.is_wide);
      shift = is_upper && !mine.is_wide ? 31 : 0;
    }
  }

  TOPKLAB_DEVICE void load() {
    if (source) word = load_global(source);
  }

  // The whole warp must ask together. `place` counts the keywords in the order that the constructor got them.
  TOPKLAB_DEVICE float as_float(int place) const { return bit_cast<float>(word_of(2 * place)); }
  TOPKLAB_DEVICE i64 as_integer(int place) const { return (u64(word_of(2 * place + 1)) << 32) | word_of(2 * place); }
};
