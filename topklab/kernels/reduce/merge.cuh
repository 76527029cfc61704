// The second half of a routine: the members of a team merge their slots in pairs, level by level.
#pragma once
#include "recorder.cuh"

namespace topklab {

// Both lanes of a pair take the best of both lists, which are not yet in order.
TOPKLAB_DEVICE void take_by_shuffle(Accumulator* accumulators, u32 distance, int depth) {
#pragma unroll
  for (int output = 0; output < OUTPUTS; ++output) {
    Slots& slots = accumulators[output].slots;
    slots.take_best([&](int i) { return shuffle_xor(slots[i], distance); }, depth);
  }
}

// The same between warps, in one direction only. In each run of 2 * distance threads, the first thread of each column
// takes the list of the one `distance` further on. A run is at least two warps, so there is room in shared memory for
// one list per column and pair of warps, laid out as [pair of warps][output][slot][column].
TOPKLAB_DEVICE void take_through_shared(Accumulator* accumulators, u32 distance, const Teams& teams,
                                        const Member& member, int depth) {
  const u32 run_start = threadIdx.x & -(2 * distance);
  const u32 place = threadIdx.x - run_start - member.column;
  const u32 warp_pair = run_start / (2 * WARP_THREADS);
  Entry* exchange = &dynamic_shared<Entry>() + ((warp_pair * OUTPUTS * depth) << teams.column_bits) + member.column;
  if (place == distance) {
#pragma unroll
    for (int output = 0; output < OUTPUTS; ++output)
#pragma unroll UNROLLING
      for (int i = 0; i < depth; ++i)
        exchange[(output * depth + i) << teams.column_bits] = accumulators[output].slots[i];
  }
  __syncthreads();
  if (place == 0) {
#pragma unroll
    for (int output = 0; output < OUTPUTS; ++output)
      accumulators[output].slots.take_best([&](int i) { return exchange[(output * depth + i) << teams.column_bits]; },
                                           depth);
  }
  __syncthreads();
}

// Merge level by level, until the team's first member holds the team's result.
TOPKLAB_DEVICE void merge_team(Accumulator* accumulators, const Teams& teams, const Member& member, int depth,
                               Recorder& recorder) {
#pragma unroll 1
  for (u32 level = 0; level < teams.team_bits; ++level) {
    const u32 distance = 1u << (teams.column_bits + level);
    if (distance < WARP_THREADS) take_by_shuffle(accumulators, distance, depth);
    else take_through_shared(accumulators, distance, teams, member, depth);
#pragma unroll
    for (int output = 0; output < OUTPUTS; ++output) accumulators[output].slots.restore_order(depth);
    recorder.record(accumulators);
  }
}

}  // namespace topklab
