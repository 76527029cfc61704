// Primitives over a team: TEAM neighbouring lanes of a warp, a power of two. All 32 lanes must call them together.
#pragma once
#include "topklab/types.cuh"

namespace topklab {

constexpr int WARP_THREADS = 32;
constexpr u32 ALL_LANES = ~0u;

TOPKLAB_DEVICE int lane_id() { return threadIdx.x % WARP_THREADS; }
// The shuffle tells the compiler that the lanes agree, which spares loops over it their divergence checks.
TOPKLAB_DEVICE u32 warp_id() { return __shfl_sync(ALL_LANES, threadIdx.x / WARP_THREADS, 0); }
TOPKLAB_DEVICE u32 lanemask_lt() { return (1u << lane_id()) - 1; }

template <typename T>
TOPKLAB_DEVICE T shuffle_xor(T x, int mask) {
  if constexpr (sizeof(T) == 16) return T(shuffle_xor(u64(x >> 64), mask)) << 64 | shuffle_xor(u64(x), mask);
  else return __shfl_xor_sync(ALL_LANES, x, mask);
}

// The x of the team's member number `from`.
template <int TEAM, typename T>
TOPKLAB_DEVICE T broadcast(T x, int from) {
  if constexpr (TEAM == 1) return x;
  else if constexpr (sizeof(T) == 16)
    return T(broadcast<TEAM>(u64(x >> 64), from)) << 64 | broadcast<TEAM>(u64(x), from);
  else return __shfl_sync(ALL_LANES, x, from, TEAM);
}

// The sum of x over this member and those before it.
template <int TEAM, typename T>
TOPKLAB_DEVICE T inclusive_scan(T x) {
#pragma unroll
  for (int distance = 1; distance < TEAM; distance *= 2) {
    const T earlier = __shfl_up_sync(ALL_LANES, x, distance, TEAM);
    if (threadIdx.x % TEAM >= distance) x += earlier;
  }
  return x;
}

template <typename T>
TOPKLAB_DEVICE void compare_exchange(T& first, T& second) {
  const T high = max_of(first, second);
  second = min_of(first, second), first = high;
}

// One step of a sorting network: position p meets position p ^ partner, and the lower of the two keeps the greater.
template <int PARTNER, int TEAM, typename T, int EACH>
TOPKLAB_DEVICE void exchange(T (&items)[EACH]) {
  constexpr int IN_LANE = PARTNER % EACH, ACROSS = PARTNER / EACH;
  if constexpr (ACROSS == 0) {
#pragma unroll
    for (int i = 0; i < EACH; ++i)
      if (i < (i ^ IN_LANE)) compare_exchange(items[i], items[i ^ IN_LANE]);
  } else {
    constexpr int TOP_BIT = ACROSS & ~(ACROSS / 2);  // ACROSS is one bit, or all bits up to one
    const bool keeps_greater = !(threadIdx.x & TOP_BIT);
    T theirs[EACH];
#pragma unroll
    for (int i = 0; i < EACH; ++i) theirs[i] = shuffle_xor(items[i ^ IN_LANE], ACROSS);
#pragma unroll
    for (int i = 0; i < EACH; ++i) {
      if constexpr (sizeof(T) == 4)
        items[i] = keeps_greater ? max_of(items[i], theirs[i]) : min_of(items[i], theirs[i]);
      else if ((theirs[i] > items[i]) == keeps_greater) items[i] = theirs[i];
    }
  }
}

// Sort TEAM * EACH items, greatest first, with a bitonic network. Member m holds positions m * EACH and up.
template <int TEAM, int RUN = 2, int STEP = 1, typename T, int EACH>
TOPKLAB_DEVICE void team_sort(T (&items)[EACH]) {
  if constexpr (RUN <= TEAM * EACH) {
    exchange<(2 * STEP == RUN ? RUN - 1 : STEP), TEAM>(items);  // a merge starts by mirroring its second half
    if constexpr (STEP > 1) team_sort<TEAM, RUN, STEP / 2>(items);
    else team_sort<TEAM, 2 * RUN, RUN>(items);
  }
}

// The item at a position that is known only at run time, for every member.
template <int TEAM, typename T, int EACH>
TOPKLAB_DEVICE T item_at(const T (&items)[EACH], u32 position) {
  T item = items[0];
#pragma unroll
  for (int i = 1; i < EACH; ++i)
    if (position % EACH == i) item = items[i];
  return broadcast<TEAM>(item, position / EACH);
}

}  // namespace topklab
