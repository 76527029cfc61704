// top_p and min_p without a sort: draw from the whole row, and take the first candidate that the filters would keep.
//
// top_p keeps a token if the mass that ranks before it is within a limit. The table of chunks gives a range for that
// mass, and on a peaked row the range nearly always decides. Otherwise the row is read again, but only the chunks that
// reach the candidate, and only until the range decides.
//
// If all candidates of a round are rejected, the next round draws only from the tokens that rank before the best of
// them. Rejection sampling with such a rising bound is the idea of FlashInfer's samplers.
//
// The ranges always hold the true mass, so a verdict is the same however early it falls. The token therefore does not
// depend on which candidates are measured, or in how many stages.
#pragma once
#include "filters.cuh"
#include "second_read.cuh"

constexpr int CANDIDATES = 8;  // in a round. It is part of what a seed means, so twin.py has the same number.

enum class Verdict : u32 { UNDECIDED, KEPT, REJECTED };

struct alignas(16) Candidate {
  Entry entry;
  Verdict verdict;
};

// It lies in shared memory.
struct Round {
  Candidate candidates[CANDIDATES];
  Mass total;  // of all that the candidates were drawn from
  Mass limit;  // of the mass that may rank before a token. It stays as the first round sets it.
  MeasuredParts parts;
};

TOPKLAB_DEVICE Verdict verdict_on(MassRange before, Mass limit) {
  if (before.high <= limit) return Verdict::KEPT;
  return before.low > limit ? Verdict::REJECTED : Verdict::UNDECIDED;
}

// The warps draw the round's candidates side by side, and judge them as far as the records allow.
TOPKLAB_DEVICE void draw_candidates(Round& round, u32 number, const Distribution& distribution,
                                    const SampleKeywords& keywords, Entry bound) {
#pragma unroll 1
  for (u32 c = warp_id(); c < CANDIDATES; c += WARPS) {
    const auto [entry, total] = distribution.draw(keywords.random(), number * CANDIDATES + c, bound);
    const Filters filters = keywords.filters();
    const Mass limit = number == 0 ? __umul64hi(filters.top_p_fraction(), total) : round.limit;
    Verdict verdict = Verdict::KEPT;
    if (distribution.temperature.log2_weight(logit_of(entry), distribution.maximum) < filters.min_log2_weight())
      verdict = Verdict::REJECTED;
    else if (filters.has_top_p()) verdict = verdict_on(distribution.mass_before(entry), limit);

    if (lane_id() == 0) round.candidates[c] = {entry, verdict};
    if (lane_id() == 0 && c == 0) round.total = total;
    if (lane_id() == 0 && c == 0 && number == 0) round.limit = limit;
  }
  __syncthreads();
}

// The candidates of one second read.
struct Tested {
  Entry entries[TESTED];
  Verdict verdicts[TESTED];

  // The filters keep a prefix of the ranking. So if a candidate is rejected, only a later one that ranks before it can
  // take its place. Where there is no such successor, an entry is repeated.
  TOPKLAB_DEVICE void choose(const Candidate* candidates, int first) {
    const Entry of_lane = lane_id() > first && lane_id() < CANDIDATES ? candidates[lane_id()].entry : 0;
    entries[0] = candidates[first].entry;
#pragma unroll
    for (int j = 1; j < TESTED; ++j) {
      const u32 successors = __ballot_sync(ALL_LANES, of_lane > entries[j - 1]);
      entries[j] = successors ? candidates[__ffs(successors) - 1].entry : entries[j - 1];
    }
  }

  // Read the row in stages until the first candidate is decided. Each stage ends twice as far in as the one before.
  TOPKLAB_DEVICE void decide(SecondRead& second_read, const Round& round, u32 chunks, u32 first_stage) {
    Measured so_far = {};
    u32 from = 0;
    do {
      const u32 to = min_of(max_of(2 * from, first_stage), chunks);
      const Measured stage = second_read.measure(entries, from, to);
#pragma unroll
      for (int slot = 0; slot < Measured::COUNT; ++slot) so_far.masses[slot] += stage.masses[slot];
      const Mass unread = to < chunks ? round.total - so_far.masses[Measured::WHOLE] : 0;
#pragma unroll
      for (int j = 0; j < TESTED; ++j)
        verdicts[j] = verdict_on({so_far.masses[j], so_far.masses[j] + unread}, round.limit);
      from = to;
    } while (verdicts[0] == Verdict::UNDECIDED);
  }

  // What the read found of this candidate, if it was tested.
  TOPKLAB_DEVICE Verdict verdict_of(Entry entry) const {
    Verdict verdict = Verdict::UNDECIDED;
#pragma unroll
    for (int j = 0; j < TESTED; ++j)
      if (entries[j] == entry) verdict = verdicts[j];
    return verdict;
  }
};

// All threads of the cluster call it together, and all get the token's entry. The table must have been summarized with
// `bound`. A second read first stops to look at the ranges after `first_stage` chunks.
TOPKLAB_DEVICE Entry draw_by_rejection(ChunkTable& table, const Distribution& distribution, SecondRead second_read,
                                       const SampleKeywords& keywords, Entry bound, u32 first_stage, Round& round) {
  for (u32 number = 0;; ++number) {
    TOPKLAB_PHASE("draw");
    draw_candidates(round, number, distribution, keywords, bound);

    Tested tested = {};
#pragma unroll 1
    for (int c = 0; c < CANDIDATES; ++c) {
      const Entry entry = round.candidates[c].entry;
      if (entry < bound) continue;  // It does not rank before a candidate that was rejected.
      Verdict verdict = round.candidates[c].verdict;
      if (verdict == Verdict::UNDECIDED) verdict = tested.verdict_of(entry);
      if (verdict == Verdict::UNDECIDED) {
        TOPKLAB_PHASE("read again");
        tested.choose(round.candidates, c);
        tested.decide(second_read, round, table.chunks, first_stage);
        verdict = tested.verdicts[0];
      }
      if (verdict == Verdict::KEPT) return entry;
      bound = entry + 1;
    }
    TOPKLAB_PHASE("sum");
    table.summarize(bound);
  }
}
