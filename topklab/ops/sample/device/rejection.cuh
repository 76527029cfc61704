// top_p and min_p without a sort: draw from the whole row, and take the first candidate that the filters would keep.
//
// top_p keeps a token if the mass that ranks before it is within a limit. The table of chunks gives a range for that
// mass, and on a peaked row the range nearly always decides. Otherwise the row is read again, but only the chunks that
// reach the candidate, and only until the range decides.
//
// If all candidates of a round are rejected, the next round draws only from the tokens that rank before the best of
// them. Rejection sampling with such a rising bound is the idea of FlashInfer's samplers.
//
// The ranges are exact, so a verdict is the same however early it falls. The token therefore does not depend on which
// candidates are measured, or in how many stages.
#pragma once
#include "distribution.cuh"
#include "filters.cuh"

constexpr int CANDIDATES = 8;  // in a round. It is part of what a seed means, so twin.py has the same number.

enum class Verdict : u32 { UNDECIDED, KEPT, REJECTED };

struct alignas(16) Candidate {
  Entry entry;
  Verdict verdict;
};

// What the verdicts so far imply. The filters keep a prefix of the ranking, so all that ranks before a kept token is
// kept too, and all that ranks after a rejected one is rejected.
struct Standing {
  Entry least_kept = ~Entry(0);
  Entry best_rejected = 0;
  int first = CANDIDATES;   // the first candidate that is not known to be rejected
  int second = CANDIDATES;  // the one that takes its place if it is

  TOPKLAB_DEVICE explicit Standing(const Candidate* candidates) {
#pragma unroll
    for (int c = 0; c < CANDIDATES; ++c) {
      const Candidate candidate = candidates[c];
      if (candidate.verdict == Verdict::KEPT) least_kept = min_of(least_kept, candidate.entry);
      if (candidate.verdict == Verdict::REJECTED) best_rejected = max_of(best_rejected, candidate.entry);
    }
    first = first_above(candidates, best_rejected);
    if (first < CANDIDATES) second = first_above(candidates, candidates[first].entry);
  }

 private:
  static TOPKLAB_DEVICE int first_above(const Candidate* candidates, Entry entry) {
    const bool is_above = lane_id() < CANDIDATES && candidates[lane_id() % CANDIDATES].entry > entry;
    return __ffs(__ballot_sync(ALL_LANES, is_above) | (1u << CANDIDATES)) - 1;
  }
};

// All threads of the cluster call it together, and all get the token's entry. The table must have been summarized with
// `bound`. A second read stops to look at the ranges after `first_stage` chunks, and again whenever it has doubled
// that.
TOPKLAB_DEVICE Entry draw_by_rejection(ChunkTable& table, const Distribution& distribution, Filters filters,
                                       RandomStream random, Entry bound, u32 first_stage, Candidate* candidates) {
  Mass limit = ~Mass(0);  // It is set only in the warps that draw, and no others judge.
  const auto judge = [&](Entry entry, u32 slot, u32 measured) {
    if (filters.temperature().log2_weight(logit_of(entry), distribution.maximum) < filters.min_log2_weight())
      return Verdict::REJECTED;
    if (!filters.has_top_p()) return Verdict::KEPT;
    const MassRange before = distribution.mass_before(entry, slot, measured);
    return before.high <= limit ? Verdict::KEPT : before.low > limit ? Verdict::REJECTED : Verdict::UNDECIDED;
  };

  for (u32 round = 0;; ++round) {
    TOPKLAB_PHASE("draw");
#pragma unroll 1
    for (u32 c = warp_id(); c < CANDIDATES; c += WARPS) {
      const Drawn drawn = distribution.draw(random, round * CANDIDATES + c, bound);
      if (round == 0) limit = __umul64hi(filters.top_p_fraction(), drawn.total);
      const Verdict verdict = judge(drawn.entry, 0, 0);
      if (lane_id() == 0) candidates[c] = {drawn.entry, verdict};
    }
    __syncthreads();

    int measured_candidate = CANDIDATES;
    u32 measured = 0;  // chunks
    while (true) {
      const Standing standing(candidates);
      if (standing.first == CANDIDATES) {
        bound = standing.best_rejected + 1;
        break;
      }
      const int second = standing.second < CANDIDATES ? standing.second : standing.first;
      const Entry tested[TESTED] = {candidates[standing.first].entry, candidates[second].entry};
      if (tested[0] >= standing.least_kept) return tested[0];

      TOPKLAB_PHASE("read again");
      const u32 from = standing.first == measured_candidate ? measured : 0;
      measured_candidate = standing.first;
      measured = min_of(max_of(2 * from, first_stage), table.chunks);
      table.measure(tested, from, measured);
#pragma unroll 1
      for (u32 slot = warp_id(); slot < TESTED; slot += WARPS) {
        const Verdict verdict = judge(slot == 0 ? tested[0] : tested[1], slot, measured);
        const bool is_repeat = slot == 1 && second == standing.first;
        if (lane_id() == 0 && !is_repeat) candidates[slot == 0 ? standing.first : second].verdict = verdict;
      }
      __syncthreads();
    }
    TOPKLAB_PHASE("sum");
    table.summarize(bound);
  }
}
