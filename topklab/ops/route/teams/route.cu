// Expert routing: a team of lanes takes a row, and a warp takes several rows.
//
// An expert's merit is what it is ranked by: its score plus its bias, or without a bias its logit. The team loads its
// row in coalesced vectors and leaves the scores, or the logits, in shared memory. From there each member takes a run
// of neighbours, so that a group lies within few lanes, and the winners come out ascending without being sorted.
#include "batch.cuh"
#include "scores.cuh"
#include "selection.cuh"

using namespace topklab;

using Logit = LOGIT_FORMAT;
using Bias = BIAS_FORMAT;
using Weight = WEIGHT_FORMAT;
constexpr int EXPERTS = LAYER_EXPERTS, K = LAYER_K, GROUPS = LAYER_GROUPS, TOP_GROUPS = LAYER_TOP_GROUPS;
constexpr Scores SCORES = Scores::LAYER_SCORES;
constexpr bool BIASED = LAYER_BIASED, RENORMALIZE = LAYER_RENORMALIZE;
constexpr int THREADS = PLAN_THREADS;
constexpr bool LOOPS = PLAN_LOOPS;  // the grid may have fewer teams than there are rows
constexpr int TEAM = PLAN_TEAM;     // lanes per row
constexpr int EACH = PLAN_EACH;     // experts per lane; a group is a whole number of lanes
constexpr int WIDTH = PLAN_WIDTH;   // logits per load; it divides EACH and EXPERTS

TOPKLAB_DEVICE constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }
constexpr int GROUP_SIZE = EXPERTS / GROUPS, LOADS = EACH / WIDTH, WORDS = ceil_div(EXPERTS, 32);
constexpr int SLOTS_EACH = ceil_div(K, TEAM);  // winners that a lane weighs and writes

using Merit = Conditional<BIASED || WIDTH == 1, float32, Logit>;  // 16-bit logits are ranked in pairs
using Loaded = Vector<Logit::Bits, WIDTH>;
template <int COUNT>
using Merits = Vector<Merit::Bits, COUNT>;
constexpr int READ = WIDTH * sizeof(Merit::Bits) > 16 ? WIDTH / 2 : WIDTH;  // merits per access to shared memory
constexpr int PITCH = EACH / READ | 1;  // accesses between two lanes' runs; odd, so that they lie in different banks
// The candidates are the experts of the chosen groups, in ascending order.
constexpr int CANDIDATES = GROUPS == 1 ? TEAM * EACH : TOP_GROUPS * GROUP_SIZE;
constexpr int CANDIDATES_EACH = ceil_div(CANDIDATES / READ, TEAM) * READ;

struct RowMemory {
  u32 words[WORDS];
  u16 winners[K];  // as numbers of candidates
  u16 group_starts[TOP_GROUPS];
};

struct BlockMemory {
  Merits<READ> staged[THREADS * PITCH];  // merits, but for the bias
  Merits<READ> bias[BIASED ? TEAM * PITCH : 1];
  RowMemory rows[THREADS / TEAM];
};

TOPKLAB_DEVICE u32 member() { return threadIdx.x % TEAM; }
TOPKLAB_DEVICE u32 first_of_load(int load) { return (load * TEAM + member()) * WIDTH; }
// Where the access that holds an expert lies, among those of its row or of the bias.
TOPKLAB_DEVICE u32 place_of(u32 expert) { return expert / EACH * PITCH + expert % EACH / READ; }
TOPKLAB_DEVICE Merit::Bits& entry_of(Merits<READ>* runs, u32 expert) {
  return ((Merit::Bits*)&runs[place_of(expert)])[expert % READ];
}
TOPKLAB_DEVICE Merits<READ> no_merits() { return Merits<READ>::filled(Merit::bits(Merit::LOWEST)); }

// Share out the numbers below END among SHARERS neighbouring threads: call body(turn, number) for this thread's.
template <int END, int SHARERS, typename Body>
TOPKLAB_DEVICE void for_share(Body body) {
#pragma unroll
  for (int turn = 0; turn < ceil_div(END, SHARERS); ++turn)
    if (const u32 number = turn * SHARERS + threadIdx.x % SHARERS; number < END) body(turn, number);
}

// A thread's share of the bias, on its way to shared memory. Past the last expert it is -inf.
class BiasShare {
  static constexpr int PLACES = BIASED ? TEAM * EACH : 0;
  Bias::Bits held[ceil_div(TEAM * EACH, THREADS)];

 public:
  TOPKLAB_DEVICE explicit BiasShare(const Bias::Bits* bias) {
    for_share<PLACES, THREADS>(
        [&](int turn, u32 expert) { held[turn] = expert < EXPERTS ? bias[expert] : Bias::bits(Bias::LOWEST); });
  }
  TOPKLAB_DEVICE void publish(BlockMemory& memory) const {
    for_share<PLACES, THREADS>(
        [&](int turn, u32 expert) { entry_of(memory.bias, expert) = bit_cast<u32>(float(Bias::value(held[turn]))); });
    if constexpr (BIASED) __syncthreads();
  }
};

// The steps of routing a row, as a member of its team takes them.
// Places past the last expert hold -inf: being last, they lose every tie.
class Team {
  const Batch& batch;
  BlockMemory& block;
  RowMemory& memory;
  Merits<READ>* const staged;
  Softmax softmax;  // over the row that was staged last

  TOPKLAB_DEVICE float score(float logit) const {
    return SCORES == Scores::sigmoid ? sigmoid(logit) : SCORES == Scores::softmax ? softmax(logit) : logit;
  }
  TOPKLAB_DEVICE Merits<READ> merits_at(u32 place) const {
    Merits<READ> merits = staged[place];
    if constexpr (BIASED) {
      const Merits<READ> bias = block.bias[place];
#pragma unroll
      for (int i = 0; i < READ; ++i) merits.set(i, bits_of_sum(Merit::value(merits[i]), Merit::value(bias[i])));
    }
    return merits;
  }
  TOPKLAB_DEVICE u32 expert_of(u32 candidate) const {
    return GROUPS == 1 ? candidate : memory.group_starts[candidate / GROUP_SIZE] + candidate % GROUP_SIZE;
  }

  TOPKLAB_DEVICE auto own_run() const {
    auto run = Merits<EACH>::filled(Merit::bits(Merit::LOWEST));
#pragma unroll
    for (int i = 0; i < EACH / READ; ++i) run.set(i * READ, merits_at(member() * PITCH + i));
    return run;
  }

  TOPKLAB_DEVICE Merits<CANDIDATES_EACH> own_candidates() const {
    constexpr int PIECE = EACH % CANDIDATES_EACH ? READ : CANDIDATES_EACH;  // never straddles two lanes' runs
    Merits<CANDIDATES_EACH> run = {};
#pragma unroll
    for (int i = 0; i < CANDIDATES_EACH; i += READ) {
      const u32 piece = member() * CANDIDATES_EACH + i / PIECE * PIECE;
      run.set(i, piece < CANDIDATES ? merits_at(place_of(expert_of(piece)) + i % PIECE / READ) : no_merits());
    }
    return run;
  }

  // What was staged for the winners becomes their weights.
  TOPKLAB_DEVICE void weigh(float (&held)[SLOTS_EACH]) const {
    const Softmax of_winners = SCORES == Scores::topk_softmax ? Softmax::over<TEAM>(held) : Softmax();
    float scores[SLOTS_EACH] = {};
    for_share<K, TEAM>([&](int turn, u32) {
      scores[turn] = SCORES == Scores::topk_softmax ? of_winners(held[turn]) : BIASED ? held[turn] : score(held[turn]);
    });
    const float divisor =
        RENORMALIZE ? team_sum<TEAM, SLOTS_EACH>([&](int i) { return scores[i]; }) + float(EPSILON) : 1;
#pragma unroll
    for (int i = 0; i < SLOTS_EACH; ++i) held[i] = scores[i] / divisor * batch.scale;
  }

 public:
  TOPKLAB_DEVICE Team(const Batch& batch, BlockMemory& block)
      : batch(batch),
        block(block),
        memory(block.rows[threadIdx.x / TEAM]),
        staged(block.staged + (threadIdx.x - member()) * PITCH) {}

  // Each lane gets the same experts whatever the strides and the alignment, so a softmax always adds in one order.
  TOPKLAB_DEVICE void load(u32 row, Loaded (&loaded)[LOADS]) const {
    const Logit::Bits* const logits = (const Logit::Bits*)batch.logits + row * batch.row_stride;
    const auto exists = [](int load) { return (load + 1) * TEAM * WIDTH <= EXPERTS || first_of_load(load) < EXPERTS; };
#pragma unroll
    for (Loaded& vector : loaded) vector = Loaded::filled(Logit::bits(Logit::LOWEST));
    if (batch.in_vectors) {
#pragma unroll
      for (int j = 0; j < LOADS; ++j)
        if (exists(j)) loaded[j] = Loaded::load(logits + first_of_load(0) + j * TEAM * WIDTH);
    } else {
#pragma unroll
      for (int i = 0; i < EACH; ++i)
        if (exists(i / WIDTH))
          loaded[i / WIDTH].set(i % WIDTH, logits[(first_of_load(i / WIDTH) + i % WIDTH) * batch.stride]);
    }
  }

  TOPKLAB_DEVICE void stage(const Loaded (&loaded)[LOADS]) {
    float values[EACH];
#pragma unroll
    for (int i = 0; i < EACH; ++i) values[i] = Logit::value(loaded[i / WIDTH][i % WIDTH]);
    if constexpr (SCORES == Scores::softmax) softmax = Softmax::over<TEAM>(values);
#pragma unroll
    for (int i = 0; i < EACH; i += READ) {
      Merits<READ> merits;
      if constexpr (sizeof(Merit::Bits) == 2) {
        merits = bit_cast<Merits<READ>>(loaded[i / WIDTH]);
      } else {
#pragma unroll
        for (int j = 0; j < READ; ++j) merits.set(j, bit_cast<u32>(BIASED ? score(values[i + j]) : values[i + j]));
      }
      staged[place_of(first_of_load(i / WIDTH) + i % WIDTH)] = merits;
    }
    __syncwarp();
  }

  // A group is chosen if fewer than TOP_GROUPS others come before it.
  TOPKLAB_DEVICE void choose_groups() const {
    constexpr int LANES = GROUPS == 1 ? TEAM : GROUP_SIZE / EACH, COUNTED = BIASED && GROUP_SIZE > 1 ? 2 : 1;
    const auto leaders = Leaders<Merit, COUNTED>::of(own_run()).among<LANES>();
    u32 key = Merit::key(leaders.slots[0]), before = 0;
    if constexpr (COUNTED == 2)
      key = Merit::key(bits_of_sum(Merit::value(leaders.slots[0]), Merit::value(leaders.slots[1])));
    if (member() >= GROUPS * LANES) key = Merit::LOWEST;
#pragma unroll
    for (int bit = LANES; bit < TEAM; bit *= 2) {
      const u32 to_beat = key - bool(member() & bit);  // where this bit is set, the partners below are earlier groups
#pragma unroll
      for (int partner = bit; partner < 2 * bit; partner += LANES)
        before += u64(shuffle_xor(key, partner)) + ~to_beat >> 32;  // the carry of a comparison
    }
    const bool chosen = before < TOP_GROUPS && member() % LANES == 0;
    const u32 earlier = (__ballot_sync(ALL_LANES, chosen) & lanemask_lt()) >> (lane_id() - member());
    if (chosen) memory.group_starts[__popc(earlier)] = member() * EACH;
    __syncwarp();
  }

  TOPKLAB_DEVICE void choose_experts() const {
    const Winners<Merit, TEAM, CANDIDATES_EACH, K> winners(own_candidates());
    u16* listed = memory.winners + winners.through_me;
    for_each_set_bit(winners.mask, [&](u32 bit) { *--listed = member() * CANDIDATES_EACH + bit; });
    for_share<WORDS, TEAM>([&](int, u32 word) { memory.words[word] = 0; });
    __syncwarp();
  }

  TOPKLAB_DEVICE void write(u32 row, bool live) const {
    float weights[SLOTS_EACH];
#pragma unroll
    for (float& spare : weights) spare = minus_infinity();
    for_share<K, TEAM>([&](int turn, u32 slot) {
      const u32 expert = expert_of(memory.winners[slot]);
      weights[turn] = Merit::value(entry_of(staged, expert));
      atomicOr(&memory.words[expert / 32], 1u << expert % 32);
      if (live) batch.indices[u64(row) * K + slot] = expert;
    });
    __syncwarp();
    if (live)
      for_share<WORDS, TEAM>([&](int, u32 word) { batch.bitmatrix[u64(row) * WORDS + word] = memory.words[word]; });
    weigh(weights);
    Weight::Bits* const out = (Weight::Bits*)batch.weights + u64(row) * K;
    if (live) for_share<K, TEAM>([&](int turn, u32 slot) { out[slot] = rounded<Weight>(weights[turn]); });
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, PLAN_RESIDENT) route(const __grid_constant__ Batch batch) {
  constexpr int ROWS = THREADS / TEAM;
  __shared__ BlockMemory memory;
  Team team(batch, memory);
  if (batch.is_impossible()) return;
  await_previous_kernel();
  if (blockIdx.x == 0 && batch.counts)  // for count_tokens: it saves a launch that would only clear memory
    for_share<EXPERTS, THREADS>([&](int, u32 expert) { batch.counts[expert] = 0; });
  const u32 n_rows = batch.live_rows(), own = threadIdx.x / TEAM;
  if (blockIdx.x * ROWS >= n_rows) return;

  // Teams past the last row repeat it without writing, since the warp's shuffles need them.
  Loaded loaded[LOADS];
  const auto load = [&](u32 first) { team.load(min_of(first + own, n_rows - 1), loaded); };
  const BiasShare bias((const Bias::Bits*)batch.bias);
  load(blockIdx.x * ROWS);
  bias.publish(memory);
  for (u32 first = blockIdx.x * ROWS, next;; first = next) {
    next = first + gridDim.x * ROWS;
    const bool last = !LOOPS || next >= n_rows;
    team.stage(loaded);
    if (!last) load(next);
    if constexpr (GROUPS > 1) team.choose_groups();
    team.choose_experts();
    if (last) admit_next_kernel();  // any sooner, and its blocks crowd onto the SMs that have room first
    team.write(first + own, first + own < n_rows);
    if (last) return;
  }
}
