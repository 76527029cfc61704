// A keyword of `sample` or `logprobs`: one number for all rows, or a tensor with an entry for each.
#pragma once
#include "topklab/types.cuh"

using namespace topklab;

struct FloatKeyword {
  const float* per_row;  // null if the keyword is a number
  u32 stride;            // 0 if one entry serves all rows
  float number;

  TOPKLAB_DEVICE float of(u32 row) const { return per_row ? per_row[u64(row) * stride] : number; }
};

struct IntegerKeyword {
  const void* per_row;
  u32 stride;
  u32 is_wide;  // the entries are int64, and not int32
  i64 number;

  // This is written without branches. Behind a branch, each keyword's load would wait for the one before it.
  TOPKLAB_DEVICE i64 of(u32 row) const {
    const u32* const words = (const u32*)per_row + ((u64(row) * stride) << is_wide);
    const u32 low = per_row ? words[0] : u32(number);
    const u32 high = is_wide ? words[1] : per_row ? 0 : u32(number >> 32);
    const u32 sign = per_row && !is_wide ? ~0u : 0;
    return (u64(high | (sign & u32(int(low) >> 31))) << 32) | low;
  }
};
