// What route.cu is compiled for: the layer and the plan, which launch.py passes as macros, and the sizes that follow.
#pragma once
#include "scores.cuh"
#include "topklab/vectors.cuh"

namespace topklab {

using Logit = LOGIT_FORMAT;
using Bias = BIAS_FORMAT;
using Weight = WEIGHT_FORMAT;

constexpr int EXPERTS = LAYER_EXPERTS;
constexpr int K = LAYER_K;
constexpr int GROUPS = LAYER_GROUPS;
constexpr int TOP_GROUPS = LAYER_TOP_GROUPS;
constexpr Scores SCORES = Scores::LAYER_SCORES;
constexpr bool BIASED = LAYER_BIASED;
constexpr bool RENORMALIZE = LAYER_RENORMALIZE;

constexpr int BLOCK_THREADS = PLAN_BLOCK_THREADS;
constexpr int MIN_BLOCKS_PER_SM = PLAN_MIN_BLOCKS_PER_SM;
constexpr bool LOOPS = PLAN_LOOPS;                       // the grid may have fewer teams than there are rows
constexpr int TEAM = PLAN_TEAM;                          // lanes per row
constexpr int ITEMS_PER_THREAD = PLAN_ITEMS_PER_THREAD;  // experts per lane; a group is a whole number of lanes
constexpr int LOAD_WIDTH = PLAN_LOAD_WIDTH;              // logits per load; it divides ITEMS_PER_THREAD and EXPERTS

TOPKLAB_DEVICE constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }

constexpr int ROWS_PER_BLOCK = BLOCK_THREADS / TEAM;
constexpr int GROUP_SIZE = EXPERTS / GROUPS;
constexpr int LOADS = ITEMS_PER_THREAD / LOAD_WIDTH;  // per lane and row
constexpr int BITMATRIX_WORDS = ceil_div(EXPERTS, 32);
constexpr int WINNERS_PER_THREAD = ceil_div(K, TEAM);  // that a lane weighs and writes

using Loaded = Vector<Logit::Bits, LOAD_WIDTH>;

// The format of the choice scores. 16-bit logits that are ranked as they are stay in pairs, two to a register, so that
// one instruction compares both. That needs loads of at least a pair.
using Choice = Conditional<BIASED || LOAD_WIDTH == 1, float32, Logit>;
template <int COUNT>
using ChoiceScores = Vector<Choice::Bits, COUNT>;

// A chunk is the choice scores that one access to shared memory moves, which is at most 16 bytes. A load of eight
// 16-bit logits becomes two chunks when it is widened to float32.
constexpr int CHUNK_ITEMS = LOAD_WIDTH * sizeof(Choice::Bits) > 16 ? LOAD_WIDTH / 2 : LOAD_WIDTH;
using Chunk = ChoiceScores<CHUNK_ITEMS>;

// The eligible experts are those of the chosen groups, numbered in ascending order. Without groups every expert is
// eligible, and so is the padding after the last one.
constexpr int ELIGIBLE = GROUPS == 1 ? TEAM * ITEMS_PER_THREAD : TOP_GROUPS * GROUP_SIZE;
constexpr int ELIGIBLE_PER_THREAD = ceil_div(ELIGIBLE / CHUNK_ITEMS, TEAM) * CHUNK_ITEMS;

}  // namespace topklab
