// Philox4x32-10, from "Parallel random numbers: as easy as 1, 2, 3" (Salmon, Moraes, Dror and Shaw, 2011). It has no
// state: the random bits are a function of a key and a counter. philox.py is the same in torch.
#pragma once
#include "topklab/types.cuh"

using namespace topklab;

// The random numbers of one row.
struct RandomStream {
  u64 seed;
  u64 offset;

  // 64 random bits, to be read as a fraction of 2^64. A row may need several draws, and a draw several steps.
  TOPKLAB_DEVICE u64 fraction(u32 draw, u32 step) const {
    constexpr int ROUNDS = 10;
    constexpr u32 MULTIPLIERS[] = {0xd2511f53, 0xcd9e8d57};
    constexpr u32 KEY_INCREMENTS[] = {0x9e3779b9, 0xbb67ae85};
    uint4 counter = {u32(offset), u32(offset >> 32), draw, step};
    uint2 key = {u32(seed), u32(seed >> 32)};
#pragma unroll
    for (int round = 0; round < ROUNDS; ++round) {
      const u64 first = u64(MULTIPLIERS[0]) * counter.x;
      const u64 second = u64(MULTIPLIERS[1]) * counter.z;
      counter = {u32(second >> 32) ^ counter.y ^ key.x, u32(second), u32(first >> 32) ^ counter.w ^ key.y, u32(first)};
      key.x += KEY_INCREMENTS[0];
      key.y += KEY_INCREMENTS[1];
    }
    return (u64(counter.x) << 32) | counter.y;
  }
};
